// What root makes of made-up CPUs, and what it says about made-up machines.
#include "root/hardware_report.hpp"

#include "lib/log.hpp"
#include "test/host/root/blob.hpp"
#include "test/host/root/pci_model.hpp"
#include "test/host/root/system.hpp"
#include <cairn/cpu_vendor.hpp>

namespace {

using cpu_vendor::amd, cpu_vendor::intel;

constexpr u32 extended = 0x8000'0000;

std::map<u32, Cpuid> leaves;
Lines logged;

Processor processor_with(std::map<u32, Cpuid> given) {
    leaves = std::move(given);
    return Processor([](u32 leaf, u32) { return leaves[leaf]; });
}

/// The lines, with single spaces and no breaks.
std::string capture(auto print) {
    logged.clear();
    log_sink = [](std::string_view line) { logged.emplace_back(line); };
    print();
    log_sink = nullptr;
    std::string text;
    for (const std::string& line : logged)
        text += line + " ";
    auto are_spaces = [](char one, char other) { return one == ' ' && other == ' '; };
    text.erase(std::ranges::unique(text, are_spaces).begin(), text.end());
    return text;
}

/// It lacks nothing.
struct Server : Model {
    Server() {
        using enum Speculation::Measure;
        boot.vcpu.virtualization = Virtualization::vt_x;
        boot.speculation = {0x2b00'0603, on, on, not_needed, not_needed};
        boot.tsc_hz = 2'400'000'000;
        boot.cpu_count = 4;
        boot.apic_id[2] = 130;
        boot.console.uart = com1;
        boot.console.screen = {.address = 0xb8000, .columns = 80, .rows = 25};
        boot.iommu = Iommu::vt_d;
        boot.remaps_interrupts = 1;
        fadt.put(8, u8{6}).put(10, std::to_array("ACME  BOARD\x1b")).put(46, u16{9});
        fadt.put(56, u32{0x500}).put(64, u32{0x504}).put(112, u32{1} << 10);
        fadt.put(116, acpi::ResetRegister{{.address = 0xfed0'0000}});
        multiboot.add(multiboot2::TagHeader{multiboot2::Tag{12}, 8});
        multiboot.add(multiboot2::TagHeader{multiboot2::Tag::memory_map, 64}).add(u64{24});
        multiboot.add(multiboot2::MemoryRange{4 * GiB, 2 * GiB, 1});
        multiboot.add(multiboot2::MemoryRange{8 * GiB, 1 * GiB, 2});
    }

    void add(Device device, u32 class_code) {
        plug(device);
        functions[device].value[2] = class_code << 8;
    }

    std::string report() {
        std::vector<Entry> entries;
        for_each_function(*this, [&](const Function& function) { entries.push_back({function}); });
        auto source = [](Device device) { return std::optional(DeviceSource{device, 0}); };
        Inventory devices(*this, {boot.iommu != Iommu::absent, true, true, source}, entries);
        std::string text = capture([&] {
            log_hardware_report({boot, multiboot, processor, problem, 2, 1 * GiB, tables, fadt,
                                 has_all, has_all, has_all, devices, system.list->modules()});
        });
        for (const std::string& line : logged)
            CHECK(line.size() <= 72);
        return text;
    }

    BootInfo boot{};
    Blob multiboot = Blob(8), fadt;
    Processor processor = processor_with({{0, {1}},
                                          {1, {0x806f8}},
                                          {extended, {extended + 7}},
                                          {extended + 2, {0x2020'2020, 0x6e6f'6558, 0x20}},
                                          {extended + 7, {.edx = 1 << 8}}});
    std::string_view problem;
    std::vector<u32> tables{acpi::signature("SSDT"), acpi::signature("MCFG"),
                            acpi::signature("SSDT")};
    bool has_all = true;
    System system{{"driver name=nvme class=0x010802", "guest name=web kernel=k pci=00:03.0"}};
};

}  // namespace

TEST_CASE("threads are told from cores on new, hybrid and old CPUs") {
    auto thread_bits = [](std::map<u32, Cpuid> given) {
        return processor_with(std::move(given)).thread_bits();
    };
    constexpr Cpuid four_in_package{.ebx = 4 << 16, .edx = 1 << 28};
    CHECK(thread_bits({{0, {0xb, intel}}, {0xb, {1, 2, 0x100}}}) == 1);
    CHECK(thread_bits({{0, {0xb, intel}}, {0xb, {1, 1, 0x100}}}) == 1);  // An efficiency core.
    CHECK(thread_bits({{0, {0xb, intel}}, {0xb, {0, 1, 0x100}}, {1, four_in_package}}) == 0);
    CHECK(thread_bits({{0, {0xb, intel}}, {1, four_in_package}, {4, {1U << 26}}}) == 1);
    CHECK(thread_bits({{0, {4, intel}}, {1, four_in_package}, {4, {3U << 26}}}) == 0);
    CHECK(thread_bits({{0, {2, intel}}, {1, four_in_package}, {4, {3U << 26}}}) == 2);
    CHECK(thread_bits({{0, {5, amd}}, {1, four_in_package}}) == 0);
    CHECK(thread_bits({{0, {0xd, amd}},
                       {extended, {extended + 0x1e}},
                       {extended + 1, {.ecx = 1 << 22}},
                       {extended + 0x1e, {.ebx = 0x103}}}) == 1);
}

TEST_CASE_FIXTURE(Server, "the report says what a machine has, and who would get each function") {
    add(0x00, 0x060000);
    add(0x10, 0x010802);
    add(0x18, 0x010802);
    std::string text = report();
    for (const char* part :
         {" 010802 2 nvme yes ", " 010802 3 web yes ", " 060000 1 00:01.0 ",
          "CPU Xeon model 06-8f-08, microcode 0x2b000603, TSC 2400 MHz",
          "4 thread(s) on 2 core(s), APIC IDs up to 130", "IBRS on, VERW not needed",
          "UEFI, ACME BOARD%1b, FADT 6", "ACPI SSDT*2 MCFG memory",
          "2048 MiB in 1 range(s) below 0x180000000, 1024 MiB free",
          "UART 0x3f8, VGA text 80x25, PS/2 controller",
          "VT-x with EPT, VT-d with interrupt remapping",
          "off: port 0x504, reset: memory 0xfed00000, button: yes"})
        CHECK_MESSAGE(text.contains(part), text, " lacks ", std::string(part));
    CHECK(logged.back() == "verdict   guests can run here, and nothing is missing");
}

TEST_CASE_FIXTURE(Server, "each lack has its meaning, and the verdict comes last") {
    boot.remaps_interrupts = 0;
    CHECK(report().contains("lack no interrupt remapping: "));
    CHECK(logged.back().ends_with("with the 1 lack(s) above"));

    for (Device device = 8; device < 56; device += 8)
        add(device, 0x020000);
    boot.iommu = Iommu::absent;
    boot.speculation = {.may_have_meltdown = true, .may_have_multihit = true};
    processor = processor_with({});
    boot.console = {};
    fadt.clear();
    tables.clear();
    has_all = false;
    std::string text = report();
    for (const char* part :
         {"no date", "nothing can be typed", "power button", "no ACPI reset", "only halts", "drift",
          "Spectre", "multihit", "Meltdown", "newer microcode", "no MCFG",
          "at 00:01.0 00:02.0 00:04.0 00:05.0 and more;", "lack no IOMMU: "})
        CHECK_MESSAGE(text.contains(part), text, " lacks ", std::string(part));

    std::string unbroken(100, 'x');
    problem = unbroken;
    CHECK(report().contains("verdict NO GUEST CAN RUN: xxx"));
    CHECK(logged.back().ends_with("xxx"));
}

TEST_CASE_FIXTURE(Server, "of a large server's functions, those that a user may want are listed") {
    for (Device device = 0x10; device < 0xf0; ++device)
        add(device, 0x088000);
    add(0xf0, 0x010802);
    CHECK(report().contains(" nvme yes and 225 more functions CPU "));
}

TEST_CASE_FIXTURE(Server, "the boot log names the mitigations, and what shared cores give up") {
    auto log_of = [&](u16 cores, bool shares) {
        return capture([&] { log_speculation(boot, cores, shares); });
    };
    CHECK(log_of(4, true) ==
          "speculation: IBPB on, IBRS on, VERW not needed, L1D flush not needed ");
    CHECK(log_of(2, false).contains("never runs two guests at once"));
    CHECK(log_of(2, true).contains("no mitigation keeps"));
    boot.speculation = {.fixes_zenbleed = true, .may_have_meltdown = true};
    CHECK(log_of(4, false).contains("not offered, Zenbleed fix on this CPU may have Meltdown"));
}
