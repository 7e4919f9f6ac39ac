// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "device.h"

#include <linux/interrupt.h>
#include <linux/io.h>
#include <linux/pci.h>

const struct cairn_verdicts* cairn_verdicts;
struct cairn_channel* cairn_channel;
u32 cairn_socket_limit;

// Root can remove the function through sysfs. Only the interrupt goes with it, so that sockets
// stall and nothing is left pointing at unmapped memory.
static bool is_found;
static unsigned long ports;
static phys_addr_t channel_address;
static size_t channel_size;
static struct tasklet_struct* listener;

static u32 read_register(enum cairn_register offset) {
    return inl(ports + offset);
}

static void write_register(enum cairn_register offset, u32 value) {
    outl(value, ports + offset);
}

static void unmap_memories(void) {
    memunmap((void*)cairn_verdicts);
    memunmap(cairn_channel);
    release_mem_region(channel_address, channel_size);
}

static int map_memories(void) {
    const phys_addr_t verdicts_address = PFN_PHYS(read_register(CAIRN_REGISTER_VERDICTS));

    cairn_socket_limit = min_t(u32, read_register(CAIRN_REGISTER_SOCKETS), CAIRN_MAX_SOCKETS);
    channel_address = PFN_PHYS(read_register(CAIRN_REGISTER_CHANNEL));
    channel_size =
        sizeof(*cairn_channel) + cairn_socket_limit * CAIRN_CHUNKS_PER_SOCKET * CAIRN_CHUNK_SIZE;

    // Being exclusive keeps /dev/mem out.
    if (!request_mem_region_exclusive(channel_address, channel_size, KBUILD_MODNAME))
        return -EBUSY;
    cairn_channel = memremap(channel_address, channel_size, MEMREMAP_WB);
    cairn_verdicts = memremap(verdicts_address, sizeof(*cairn_verdicts), MEMREMAP_WB);
    if (cairn_channel && cairn_verdicts)
        return 0;
    unmap_memories();
    return -ENOMEM;
}

static irqreturn_t interrupt(int irq, void* unused) {
    struct tasklet_struct* tasklet = READ_ONCE(listener);

    if (tasklet)
        tasklet_schedule(tasklet);
    return IRQ_HANDLED;
}

/// The driver core undoes all but the mappings, when this fails and when the function goes.
static int probe(struct pci_dev* function, const struct pci_device_id* id) {
    struct device* device = &function->dev;

    if (is_found)
        return -EBUSY;
    int error = pcim_enable_device(function) ?: pci_request_region(function, 0, KBUILD_MODNAME);
    if (error)
        return error;

    ports = pci_resource_start(function, 0);
    if (!(pci_resource_flags(function, 0) & IORESOURCE_IO) ||
        read_register(CAIRN_REGISTER_MAGIC) != CAIRN_MAGIC)
        return -ENODEV;
    if (read_register(CAIRN_REGISTER_VERSION) < CAIRN_VERSION)
        return dev_err_probe(device, -ENODEV, "Cairn is older than this module\n");

    pci_set_master(function);
    error = pci_alloc_irq_vectors(function, 1, 1, PCI_IRQ_MSIX);
    if (error < 0)
        return dev_err_probe(device, error, "the device needs MSI-X\n");
    error =
        devm_request_irq(device, pci_irq_vector(function, 0), interrupt, 0, KBUILD_MODNAME, NULL)
            ?: map_memories();
    if (error)
        return error;

    write_register(CAIRN_REGISTER_RESET, 0);
    is_found = true;
    return 0;
}

static const struct pci_device_id ids[] = {{PCI_DEVICE(CAIRN_PCI_VENDOR, CAIRN_PCI_DEVICE)}, {}};
MODULE_DEVICE_TABLE(pci, ids);

static struct pci_driver driver = {
    .name = KBUILD_MODNAME,
    .id_table = ids,
    .probe = probe,
    .driver = {.suppress_bind_attrs = true, .probe_type = PROBE_FORCE_SYNCHRONOUS},
};

int cairn_device_init(void) {
    const int error = pci_register_driver(&driver);
    if (error || is_found)
        return error;
    pci_unregister_driver(&driver);
    pr_err("cairn: no usable device; this module is for a guest of Cairn with trusted programs\n");
    return -ENODEV;
}

void cairn_device_exit(void) {
    write_register(CAIRN_REGISTER_RESET, 0);
    pci_unregister_driver(&driver);
    unmap_memories();
}

void cairn_device_command(struct cairn_command* command) {
    barrier();  // A port write orders memory for the CPU, but not for the compiler.
    write_register(CAIRN_REGISTER_COMMAND, PHYS_PFN(virt_to_phys(command)));
    barrier();
}

void cairn_device_signal(u32 signal) {
    write_register(CAIRN_REGISTER_SIGNAL, signal);
}

void cairn_device_listen(struct tasklet_struct* tasklet) {
    WRITE_ONCE(listener, tasklet);
    if (!tasklet)
        synchronize_rcu();  // An interrupt's handler counts as a reader.
}
