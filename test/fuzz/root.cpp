// What root reads: module lines, components' images and PCI configuration space.
#include "root/network_plan.hpp"
#include "root/pci_filter.hpp"
#include "root/pci_inventory.hpp"
#include "root/policy_text.hpp"
#include "test/fuzz/fuzz.hpp"
#include "test/host/root/blob.hpp"
#include "test/host/root/pci_model.hpp"
#include "test/host/root/system.hpp"
#include <cairn/elf.hpp>
#include <memory>

namespace cairn::fuzz {
namespace {

// Module lines. Root relies on all that a line without a problem says.

void check_guest(const Module& guest, std::span<const Module> modules) {
    auto is_usable = [&](size_t number, Role role) {
        return number < modules.size() && modules[number].role == role && !modules[number].problem;
    };
    require(guest.memory % MiB == 0 && guest.memory >= 2 * MiB && guest.cpu_count != 0 &&
                guest.cpu_count <= max_vcpus && guest.host_cpu_count <= guest.cpu_count &&
                guest.priority <= highest_guest_priority && guest.budget_percent - 1U < 100 &&
                guest.period_ms != 0,
            "a guest's numbers are in range");
    require((guest.boots_from_disk ? guest.disk_count != 0 : is_usable(guest.kernel, Role::file)) &&
                (guest.initrd == 0 || is_usable(guest.initrd, Role::file)),
            "a guest has something to boot");
    for (const Module::Disk& disk : std::span(guest.disks, guest.disk_count))
        require(!disk.is_image || is_usable(disk.file, Role::file), "a RAM disk has its file");
    for (const Module::Nic& nic : std::span(guest.nics, guest.nic_count))
        require(is_usable(nic.network, Role::network), "a NIC has its network");
    for (u16 program : guest.trust.program_modules())
        require(is_usable(program, Role::trusted) && guest.nic_count + guest.function_count == 0,
                "a guest with trusted programs has their lists, and no other way out");
    char buffer[max_command_line];
    auto line = decode_command_line(Words(guest.command_line), buffer);
    require(line && !line->contains('\0'), "a command line can be decoded");
    auto is_namesake = [&](const Module& other) {
        return other.is_vm() && !other.problem && other.name.view() == guest.name.view();
    };
    require(std::ranges::all_of(guest.name.view(), is_in_name) &&
                std::ranges::count_if(modules, is_namesake) == 1,
            "a guest's name is plain, and its own");
}

void check_service(std::string_view service, std::span<const Module> modules) {
    auto start = std::make_unique<NetStart>();
    plan_service(modules, service, *start);
    std::span ports(start->ports, start->port_count);
    for (const NetStart::Port& port : ports) {
        auto clashes = [&](const NetStart::Port& other) {
            return other.network == port.network &&
                   (other.mac == port.mac || (port.address && other.address == port.address));
        };
        require(port.network < start->network_count && std::ranges::count_if(ports, clashes) == 1,
                "a NIC's addresses are its own");
        const NetStart::Network& network = start->networks[port.network];
        require(!network.serves_dhcp || (network.subnet.contains(port.address) &&
                                         port.address != network.subnet.address),
                "DHCP has an address for each NIC");
    }
    for (const NetStart::Forward& forward : std::span(start->forwards, start->forward_count))
        require(forward.port < ports.size() && ports[forward.port].address,
                "a forward leads to an address");
}

void check_program(const Module& program) {
    auto policy = std::make_unique<Policy>();
    write_policy(program, *policy);
    for (const Policy::Destination& rule : policy->destinations())
        require(rule.ports.first <= rule.ports.last && rule.prefix_length <= 128 &&
                    std::end(rule.host)[-1] == 0 && is_printable(rule.host),
                "a rule is well formed");
    require(policy->listen_count <= Policy::max_listen && std::end(policy->program)[-1] == 0,
            "a policy fits");
}

void read_lines(Bytes input) {
    Lines lines;
    for (std::string_view rest(reinterpret_cast<const char*>(input.data()), input.size());
         !rest.empty();)
        lines.emplace_back(take_field(rest, '\n'));
    System system(lines);
    system.list->for_each_problem([](size_t, const Problem& problem) {
        require(is_printable(problem.key) && is_printable(problem.message), "a message is text");
    });
    auto modules = system.list->modules();
    auto names_good = [](const Module& any) { return any.trusted.guest.view() == "good"; };
    require(!modules[4].problem || std::ranges::any_of(modules, names_good),
            "no line harms a guest that it does not name");
    for (const Module& module : modules) {
        if (module.problem)
            continue;
        if (module.is_vm())
            check_guest(module, modules);
        else if (module.role == Role::network)
            check_service(module.network.service, modules);
        else if (module.role == Role::trusted)
            check_program(module);
    }
}

std::vector<Input> module_lists() {
    constexpr std::string_view lists[] = {
        "/cairn/vmm guest name=web memory=2G kernel=k \"initrd=an image\" cpus=2 host_cpus=0,1 "
        "priority=3 budget=50 period=10ms restart=always stop_timeout=5s manage=true "
        "pci=03:00.1,0001:5e:00.0,8086:10fb -- a=\\\"b%20c\\\" quiet\n"
        "file name=an%20image\ncomponent name=notes memory=4M -- Shopping\n",

        "screen\nblksvc\ndriver name=nvme class=0x010802 serves=block\n"
        "driver name=vmx id=15ad:07b0 pci=00:04.0 serves=net kernel=k memory=96M "
        "start_timeout=9s -- quiet\n"
        "guest name=db boot=disk disk0.partition=root disk0.bus=ahci disk0.dma=direct "
        "disk0.iops=5 disk0.bandwidth=10M disk1.image=k disk1.read_only=true\n",

        "network name=lan subnet=10.1.0.0/29 forward=tcp:8080:a:80,udp:53:b:53\n"
        "network name=dmz mode=internal subnet=10.2.0.0/24 mtu=9000 dhcp=true gateway=10.2.0.2\n"
        "network name=site mode=bridge vlan=7 service=two uplink=ixgbe/1\n"
        "guest name=a kernel=k nic0.network=lan nic1.network=dmz nic1.router=true "
        "nic1.address=10.2.0.2\n"
        "guest name=b kernel=k nic0.network=lan nic0.address=10.1.0.3 nic1.network=site "
        "nic1.mac=02:00:00:00:AB:cd nic1.packets=5 nic1.bandwidth=1M\n",

        "network name=out address=192.0.2.5/24 gateway=192.0.2.1 dns=192.0.2.1\n"
        "guest name=v kernel=k network=out sockets=64\n"
        "trusted guest=v program=/bin/a "
        "connect=example.com:443,localhost:6379,192.0.2.0/24:1-1023\n"
        "trusted guest=v program=/bin/b connect=[2001:db8::/32]:*,[::1]:1 listen=9000,80-89\n"};
    std::vector<Input> inputs;
    for (std::string_view list : lists) {
        inputs.emplace_back(list.begin(), list.end());
        Lines lines;
        while (!list.empty())
            lines.emplace_back(take_field(list, '\n'));
        require(System(lines).problems.empty(), "the seeds are good lists");
    }
    return inputs;
}

// Images, which the kernel reads in the same way for root.

void read_image(Bytes file) {
    constexpr u64 limit = 1 * GiB;
    auto program = elf::Program::parse(file, limit);
    if (!program)
        return;
    require(program->entry() >= page_size && program->entry() < limit, "the entry is in range");
    u128 next_page = 1;
    program->for_each_segment([&](const elf::Segment64& segment) {
        u128 end = u128{segment.address} + segment.memory_size;
        require(u128{segment.offset} + segment.file_size <= file.size() &&
                    segment.file_size <= segment.memory_size,
                "a segment's bytes are in the file, and fit");
        require(segment.address / page_size >= next_page && end <= limit,
                "a segment has pages of its own, below the limit");
        require(~segment.flags & (elf::may_write | elf::may_execute), "no code can be written");
        next_page = (end + page_size - 1) / page_size;
    });
}

std::vector<Input> images() {
    return {Blob()
                .add(elf::Header<u64>{elf::magic, 2, 1, {}, 2, 62, 1, 0x1010, 64, 0, 0, 64, 56, 3})
                .add(elf::Segment64{elf::load, 5, 8, 0x1000, 0, 100, 100})
                .add(elf::Segment64{elf::note, 4, 1, 1, 1, 1, 1})
                .add(elf::Segment64{elf::load, 6, 200, 0x2008, 0, 32, 1 * GiB - 0x2008})};
}

// PCI functions that say anything of themselves, from root's survey to a guest's accesses.

class Functions : Choices, Model {
public:
    explicit Functions(Bytes input) : Choices(input) {
        all[0].last = 2;
        functions.clear();
        for (u32 count = 1 + below(8); count != 0; --count)
            make_up(below(3) << 8 | below(2) << 3 | (one_in(3) ? below(3) : 0));
    }

    void play() {
        std::vector<Entry> entries;
        for_each_function(*this, [&](const Function& function) { entries.push_back({function}); });
        Inventory inventory(*this,
                            {true, true, true,
                             [](Device device) { return std::optional(DeviceSource{device, 0}); }},
                            entries);
        const Owner owner{Owner::Kind::guest, "web", 3};
        for (Entry& entry : entries) {
            require((entry.group != 0) == (entry.header_type == 0), "each endpoint has a group");
            require(!entry.bridge || entry.bridge->device >> 8 < entry.device >> 8,
                    "bridges lead nowhere twice");
            entry.owner = one_in(4) ? nullptr : &owner;
        }
        for (Entry& entry : entries) {
            if (entry.owner && entry.group)
                give_out(inventory, entry);
        }
    }

private:
    void make_up(Device device) {
        constexpr u8 kinds[] = {capability::power,
                                capability::msi,
                                capability::msix,
                                capability::express,
                                capability::advanced_features,
                                9,
                                0x55};
        u8 secondary = one_in(4) ? u8(below(4)) : 0;
        plug(device, PortType(one_of({0, 0, 4, 5, 6, 7, 9, 16})), one_in(2), secondary);
        Registers& registers = functions[device];
        registers.value[4] = 0x8000'0000 + (device << 14) + 4 * below(2);
        registers.writable[4] = u32(-bit(4 + below(12)));
        registers.value[8] = secondary ? 0x8100'8000 : 0;
        for (u32 count = below(4); count != 0; --count) {
            u8 at = u8(0x40 + 4 * below(48)), kind = one_of(kinds);
            u16 flags = u16(edgy());
            add_capability(device, at, kind, flags, u32(edgy()));
        }
        if (one_in(2)) {
            u32 at = one_in(2) ? 0xffc - 4 * below(20) : 0x100 + 4 * below(20);
            registers.value[0x100 / 4] = at << 20 | 1;
            registers.value[at / 4] = one_of({0x0d, 0x15, 0x1001'0001});
            if (at + 8 < page_size)
                registers.value[at / 4 + 2] = byte();
        }
        while (one_in(2)) {
            u32 index = below(64);
            registers.value[index] = u32(edgy());
        }
    }

    void give_out(const Inventory& inventory, Entry& entry) {
        Device device = entry.device;
        Bars bars = measure_bars(*this, device);
        auto outcome = inventory.check(entry, false);
        if (outcome)
            outcome = inventory.claim(entry, bars);
        require(outcome || is_printable(outcome.error()), "a refusal is text");

        Control control(*this, device, bars);
        auto holds_table = [&](PhysicalRange bar) {
            return fits(*control.table_address() - bar.base, 16 * control.message_count(),
                        bar.size);
        };
        require(!control.table_address() || std::ranges::any_of(bars, holds_table),
                "the table of MSI-X lies within a BAR");
        if (auto bridge = inventory.private_bridge(entry); bridge && one_in(2))
            control.reset_through(*bridge);
        settle(control, 100 * below(2));
        require(now < 1'000'000, "a reset comes to an end");

        constexpr Control::Message message{0xfee0'0010, 7};
        u32 table[4] = {};
        control.start(control.message_count() ? std::optional(message) : std::nullopt, table);
        control.hand_over(message);
        Filter filter(*this, control, message);
        auto header = [&] { return Input(&bytes(device)[8], &bytes(device)[header::end]); };
        Input before = header();
        for (u32 count = below(16); count != 0; --count)
            filter.carry_out({0, byte(), u8(below(5)), u8(!one_in(4)), u32(edgy())});
        require(header() == before, "a guest cannot change the header, and so moves no BAR");
    }

    u8* bytes(Device device) { return reinterpret_cast<u8*>(functions.at(device).value); }

    static void check_access(u16 offset, unsigned size) {
        require(offset < page_size && offset % size == 0, "an access stays within its function");
    }

    u32 read32(Device device, u16 offset) override {
        check_access(offset, 4);
        return Model::read32(device, offset);
    }

    void write_part(Device device, u16 offset, u32 value, unsigned size) {
        check_access(offset, size);
        write(device, offset, value << offset % 4 * 8, u32(bit(8 * size) - 1) << offset % 4 * 8);
    }

    void write32(Device device, u16 at, u32 value) override { write_part(device, at, value, 4); }
    void write16(Device device, u16 at, u16 value) override { write_part(device, at, value, 2); }
    void write8(Device device, u16 at, u8 value) override { write_part(device, at, value, 1); }
};

const Target lines("module-list", read_lines, module_lists, 1500);
const Target image("component", read_image, images, 10'000);
const Target pci("pci", play<Functions>, noise<300, 500>);

}  // namespace
}  // namespace cairn::fuzz
