// The only process of a Linux system. It runs /guest under KVM twice: with the PIC and the I/O APIC
// in the kernel, and with them here. Its devices do nothing, which favours KVM.
#include "vmm/loaders/loader.hpp"
#include "vmm/platform.hpp"
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <termios.h>
#include <unistd.h>

namespace {

using namespace cairn;

constexpr u64 memory_size = 4 * MiB;

/// The kernel panics when this process ends, so its output must be out by then.
[[noreturn]] void finish(int status) {
    std::fflush(stdout);
    tcdrain(STDOUT_FILENO);
    std::exit(status);
}

int must(long result, const char* action) {
    if (result < 0) {
        std::printf("FAILED: %s: %m\n", action);
        finish(1);
    }
    return int(result);
}

/// A descriptor of -1 gives fresh memory.
std::span<u8> map(int descriptor, size_t size, int flags) {
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, descriptor, 0);
    must(start == MAP_FAILED ? -1 : 0, "mmap");
    return {static_cast<u8*>(start), size};
}

kvm_segment convert(const Segment& segment) {
    auto field = [&](unsigned high, unsigned low) {
        return u8(bits(segment.attributes, high, low));
    };
    return {.base = segment.base,
            .limit = segment.limit,
            .selector = segment.selector,
            .type = field(3, 0),
            .present = field(7, 7),
            .db = field(10, 10),
            .s = field(4, 4),
            .g = field(11, 11)};
}

void load(int machine, int vcpu) {
    auto ram = map(-1, memory_size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE);
    kvm_userspace_memory_region region{.memory_size = ram.size(),
                                       .userspace_addr = reinterpret_cast<u64>(ram.data())};
    must(ioctl(machine, KVM_SET_USER_MEMORY_REGION, &region), "add RAM");

    int file = must(open("/guest", O_RDONLY), "open /guest");
    Bytes kernel = map(file, must(lseek(file, 0, SEEK_END), "size /guest"), MAP_PRIVATE);
    vmm::GuestMemory memory(ram, vmm::platform::device_hole);
    CpuState entry{};
    if (auto loaded = vmm::load_guest(memory, {.kernel = kernel}, entry); !loaded) {
        std::string_view reason = loaded.error().text();
        std::printf("FAILED: %.*s\n", int(reason.size()), reason.data());
        finish(1);
    }

    kvm_sregs special{};
    must(ioctl(vcpu, KVM_GET_SREGS, &special), "read the segments");
    special.cs = convert(entry.segment[cs]);
    special.ds = special.es = special.ss = convert(entry.segment[ds]);
    special.cr0 = entry.cr0;
    must(ioctl(vcpu, KVM_SET_SREGS, &special), "write the segments");
    kvm_regs registers{
        .rax = entry.gpr[rax], .rbx = entry.gpr[rbx], .rip = entry.rip, .rflags = entry.rflags};
    must(ioctl(vcpu, KVM_SET_REGS, &registers), "write the registers");
}

void pass_cpuid(int kvm, int vcpu) {
    // Some versions of the header give kvm_cpuid2 a wrong size in C++, and so wrong request
    // numbers.
    struct Header {
        u32 count, padding;
    };
    struct {
        Header header{.count = 256};
        kvm_cpuid_entry2 entries[256];
    } table{};
    must(ioctl(kvm, _IOWR(KVMIO, 0x05, Header), &table), "KVM_GET_SUPPORTED_CPUID");
    must(ioctl(vcpu, _IOW(KVMIO, 0x90, Header), &table), "KVM_SET_CPUID2");
}

/// Prints each line of COM1 after `label`, up to the line "done".
void serve(int vcpu, std::span<u8> shared, const char* label) {
    constexpr u8 transmitter_empty = 0x60;
    constexpr u16 line_control = vmm::platform::port::com1 + 3;
    auto& run = *reinterpret_cast<kvm_run*>(shared.data());
    bool divisor_latch = false;
    Text<200> line;
    for (;;) {
        must(ioctl(vcpu, KVM_RUN, 0), "run");
        if (run.exit_reason == KVM_EXIT_MMIO)
            continue;
        if (run.exit_reason != KVM_EXIT_IO) {
            std::printf("FAILED: the guest stopped with reason %u\n", run.exit_reason);
            finish(1);
        }
        u8& data = shared[run.io.data_offset];
        if (run.io.direction == KVM_EXIT_IO_IN) {
            data = transmitter_empty;
        } else if (run.io.port == line_control) {
            divisor_latch = data & 0x80;
        } else if (run.io.port == vmm::platform::port::com1 && !divisor_latch) {
            line.append("{}", char(data));
            if (line.view() == "done\n")
                return;
            if (data == '\n') {
                std::printf("%s %.*s", label, int(line.view().size()), line.view().data());
                line = {};
            }
        }
    }
}

void run_guest(int kvm, bool devices_in_kernel) {
    int machine = must(ioctl(kvm, KVM_CREATE_VM, 0), "create a VM");
    if (devices_in_kernel) {
        must(ioctl(machine, KVM_CREATE_IRQCHIP, 0), "create the interrupt controllers");
    } else {
        kvm_enable_cap split{.cap = KVM_CAP_SPLIT_IRQCHIP, .args = {24}};
        must(ioctl(machine, KVM_ENABLE_CAP, &split), "create the local APIC");
    }
    int vcpu = must(ioctl(machine, KVM_CREATE_VCPU, 0), "create a vCPU");
    pass_cpuid(kvm, vcpu);
    load(machine, vcpu);
    int size = must(ioctl(kvm, KVM_GET_VCPU_MMAP_SIZE, 0), "size the vCPU's page");
    serve(vcpu, map(vcpu, size, MAP_SHARED), devices_in_kernel ? "kernel" : "user");
}

}  // namespace

/// The arguments are the number of runs, and the kernel modules to load.
int main(int count, char** arguments) {
    if (getpid() != 1) {
        std::fputs("this is the init process of the machine that `make bench` emulates\n", stderr);
        return 1;
    }
    must(mount("dev", "/dev", "devtmpfs", 0, nullptr), "mount /dev");
    for (const char* module : std::span(arguments + 2, count - 2))
        must(syscall(SYS_finit_module, must(open(module, O_RDONLY), module), "", 0), module);
    int kvm = must(open("/dev/kvm", O_RDWR), "open /dev/kvm");
    for (u64 left = std::strtoul(arguments[1], nullptr, 10); left != 0; --left) {
        run_guest(kvm, true);
        run_guest(kvm, false);
        std::puts("end of the run");
    }
    std::puts("finished");
    finish(0);
}
