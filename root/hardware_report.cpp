#include "root/hardware_report.hpp"

#include "lib/log.hpp"

namespace cairn::root {
namespace {

using std::string_view;
using Line = Text<max_log_line>;
using Measure = Speculation::Measure;

constexpr size_t width = 72, margin = 10;  ///< "[root] " comes before each line.

constexpr string_view meltdown = "this CPU may have Meltdown, which lets components read the "
                                 "kernel's memory",
                      multihit = "this CPU may have the iTLB multihit erratum, which lets a guest "
                                 "hang the machine";

void pad(Line& line, size_t column) {
    do
        line.append(" ");
    while (line.view().size() < column);
}

/// Logs the text beside its topic, broken at spaces.
void put_row(string_view topic, string_view text) {
    while (!text.empty()) {
        constexpr size_t room = width - margin;
        size_t length = text.size() <= room ? text.size() : std::min(text.rfind(' ', room), room);
        Line line("{}", std::exchange(topic, ""));
        pad(line, margin);
        log("{}{}", line, text.substr(0, length));
        text.remove_prefix(length + text.substr(length).starts_with(' '));
    }
}

template <typename... Arguments>
void row(string_view topic, Format<sizeof...(Arguments)> format, const Arguments&... arguments) {
    put_row(topic, Line(format, arguments...));
}

string_view text_of(Bytes bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

Line list_measures(const Speculation& state) {
    auto word = [](Measure measure) {
        return measure == Measure::on           ? "on"
               : measure == Measure::not_needed ? "not needed"
                                                : "not offered";
    };
    return Line("IBPB {}, IBRS {}, VERW {}, L1D flush {}{}", word(state.ibpb), word(state.ibrs),
                word(state.verw), word(state.l1d_flush),
                state.fixes_zenbleed ? ", Zenbleed fix on" : "");
}

Text<40> name_register(acpi::GenericAddress place) {
    constexpr string_view spaces[] = {"memory", "port", "PCI"};
    if (!place.is_usable())
        return Text<40>("none");
    return Text<40>("{} {:#x}", spaces[std::to_underlying(place.space)], u64{place.address});
}

class HardwareReport : Findings {
public:
    explicit HardwareReport(const Findings& found) : Findings(found) {}

    void print() {
        log("hardware report");
        list_functions();
        describe_processor();
        describe_firmware();
        describe_consoles();
        describe_platform();
        list_lacks();
        if (!virtualization_problem.empty())
            row("verdict", "NO GUEST CAN RUN: {}", virtualization_problem);
        else if (lack_count_)
            row("verdict", "guests can run here, with the {} lack(s) above", lack_count_);
        else
            row("verdict", "guests can run here, and nothing is missing");
    }

private:
    /// A guest's `pci` comes before every driver.
    const Module* taker_of(const pci::Entry& entry) const {
        auto names_it = [&](const Module::Function& wanted) {
            return wanted.names(entry.device, entry.id());
        };
        for (const Module& module : modules) {
            if (module.role == Role::guest &&
                std::ranges::any_of(std::span(module.functions, module.function_count), names_it))
                return &module;
        }
        return pci::driver_for(entry, modules);
    }

    static void describe_function(const pci::Entry& entry, const Module* taker, Obstacle obstacle) {
        Line line("{} {:04x}:{:04x} {:06x}", pci_name(entry.device), entry.vendor_id,
                  entry.device_id, entry.class_code);
        if (entry.group)
            line.append(" {:3}", entry.group);
        if (taker)
            line.append(" {}", taker->name);
        if (obstacle != Obstacle::chipset) {
            string_view answer = obstacle == Obstacle::none ? "yes" : describe(obstacle);
            if (line.view().size() + answer.size() >= width)
                log("{}", std::exchange(line, Line()));
            pad(line, 36);
            line.append("{}", answer);
        }
        log("{}", line);
    }

    /// A large server has hundreds of functions within its CPUs. They must not crowd the verdict
    /// out of what root keeps for the screen.
    void list_functions() {
        constexpr size_t most_rows = 80;
        constexpr u32 storage = 0x01, network = 0x02, display = 0x03;
        log("PCI     ID        class  grp driver for a guest");
        size_t count = devices.all().size(), rows = 0;
        for (const pci::Entry& entry : devices.all()) {
            const Module* taker = taker_of(entry);
            u32 kind = entry.class_code >> 16;
            bool wants_driver = kind == storage || kind == network;
            if (!taker && wants_driver && undriven_count_++ < 4)
                undriven_.append(" {}", pci_name(entry.device));
            if (rows < most_rows &&
                (count <= most_rows || taker || wants_driver || kind == display)) {
                describe_function(entry, taker, devices.obstacle(entry));
                ++rows;
            }
        }
        if (rows < count)
            log("and {} more functions", count - rows);
    }

    void describe_processor() const {
        row("CPU", "{}{}", processor.name(), processor.is_virtual() ? ", in a VM" : "");
        row("", "model {}, microcode {:#x}, TSC {} MHz", processor.signature(),
            boot.speculation.microcode, boot.tsc_hz / 1'000'000);
        row("", "{} thread(s) on {} {}core(s), APIC IDs up to {}", boot.cpu_count, core_count,
            processor.is_hybrid() ? "hybrid " : "",
            std::ranges::max(std::span(boot.apic_id, boot.cpu_count)));
        put_row("defences", list_measures(boot.speculation));
    }

    void describe_firmware() const {
        constexpr multiboot2::Tag loader_name{2}, efi32_table{11}, efi64_table{12};
        bool is_uefi = false;
        for (auto tag : {efi32_table, efi64_table})
            multiboot2::for_each_tag(multiboot, tag, [&](Bytes) { is_uefi = true; });
        Bytes loader;
        multiboot2::for_each_tag(multiboot, loader_name, [&](Bytes body) { loader = body; });
        auto header = read_at<acpi::TableHeader>(fadt, 0).value_or(acpi::TableHeader{});
        row("firmware", "{}, {} {}, FADT {}, {}", is_uefi ? "UEFI" : "BIOS",
            label<24>({header.oem, sizeof(header.oem)}),
            label<24>({header.oem_table, sizeof(header.oem_table)}), header.revision,
            label<32>(text_of(loader)));

        Line names;
        for (const u32& table : tables) {
            if (&table != &*std::ranges::find(tables, table))
                continue;
            names.append("{}{}", &table == tables.data() ? "" : " ",
                         printable({reinterpret_cast<const char*>(&table), sizeof(table)}));
            if (auto count = std::ranges::count(tables, table); count > 1)
                names.append("*{}", count);
        }
        put_row("ACPI", names);

        u64 size = 0, end = 0, count = 0;
        multiboot2::for_each_memory_range(multiboot, [&](multiboot2::MemoryRange range) {
            if (range.type != multiboot2::MemoryRange::available)
                return;
            size += range.size;
            end = std::max(end, range.base + range.size);
            ++count;
        });
        row("memory", "{} MiB in {} range(s) below {:#x}, {} MiB free", size / MiB, count, end,
            free_memory / MiB);
    }

    void describe_consoles() const {
        const UartInfo& uart = boot.console.uart;
        const ScreenInfo& screen = boot.console.screen;
        Line line;
        if (uart.address)
            line.append("UART {:#x}{}, ", uart.address, uart.irq ? "" : " (polled)");
        if (screen.address)
            line.append("{} {}x{}, ", screen.is_text() ? "VGA text" : "framebuffer", screen.columns,
                        screen.rows);
        row("consoles", "{}{}PS/2 controller", line, has_keyboard ? "" : "no ");
    }

    void describe_platform() const {
        Virtualization kind = boot.vcpu.virtualization;
        row("guests", "{}, {}{}",
            kind == Virtualization::vt_x    ? "VT-x with EPT"
            : kind == Virtualization::amd_v ? "AMD-V with NPT"
                                            : "no virtualization",
            boot.iommu == Iommu::vt_d     ? "VT-d"
            : boot.iommu == Iommu::amd_vi ? "AMD-Vi"
                                          : "no IOMMU",
            boot.remaps_interrupts ? " with interrupt remapping" : "");
        row("power", "off: {}, reset: {}, button: {}", name_register(power_.soft_off()),
            name_register(reset_), power_.has_button ? "yes" : "no");
    }

    void lack_if(bool is_lacking, string_view meaning) {
        lack_count_ += is_lacking;
        if (is_lacking)
            put_row("lack", meaning);
    }

    /// From the least grave on.
    void list_lacks() {
        const Speculation& state = boot.speculation;
        lack_if(!has_date, "no date in the RTC for guests; set it in the firmware");
        lack_if(!boot.console.uart.address,
                has_keyboard ? "no UART, so no cairn ctl; if there is one, name it with console="
                             : "no UART and no PS/2 keyboard: nothing can be typed to Cairn");
        lack_if(!power_.has_button, "the power button stops no guest; use the poweroff command");
        lack_if(!reset_.is_usable(), "no ACPI reset, so reboot tries the PC's older ways");
        lack_if(!power_.soft_off().is_usable() || !has_sleep_types,
                "no ACPI power-off that needs no AML, so poweroff only halts");
        lack_if(!processor.has_invariant_tsc(),
                "no invariant TSC: clocks drift unless power saving is off");
        lack_if(state.ibrs != Measure::on, "no lasting IBRS: the kernel is open to Spectre v2");
        lack_if(state.may_have_multihit, multihit);
        lack_if(state.may_have_meltdown, meltdown);
        lack_if(std::ranges::count(std::array{state.ibpb, state.verw, state.l1d_flush},
                                   Measure::not_offered),
                "guests that take turns on a CPU can spy on each other; update the firmware for "
                "newer microcode");
        lack_if(undriven_count_, Line("no driver for the disks or NIC at{}{}; use a driver VM",
                                      undriven_, undriven_count_ > 4 ? " and more" : ""));
        lack_if(!std::ranges::count(tables, acpi::signature("MCFG")),
                "no MCFG table: no device for a guest or a driver VM");
        lack_if(!boot.remaps_interrupts,
                Line("no {}: no device for a guest, and disks and NICs only with allow_no_iommu; "
                     "turn on VT-d or AMD-Vi in the firmware",
                     boot.iommu == Iommu::absent ? "IOMMU" : "interrupt remapping"));
    }

    const PowerRegisters power_ = read_power_registers(fadt);
    const acpi::GenericAddress reset_ = acpi::ResetRegister::of(fadt).place;
    Text<64> undriven_;
    unsigned undriven_count_ = 0, lack_count_ = 0;
};

}  // namespace

void log_speculation(const BootInfo& boot, u16 core_count, bool shares_cores) {
    log("speculation: {}", list_measures(boot.speculation));
    if (boot.speculation.may_have_meltdown)
        log("{}", meltdown);
    if (boot.speculation.may_have_multihit)
        log("{}", multihit);
    if (core_count < boot.cpu_count)
        log("{} threads on {} core(s); {}", boot.cpu_count, core_count,
            shares_cores ? "with allow_shared_cores, no mitigation keeps a core's threads from "
                           "spying on each other"
                         : "a core never runs two guests at once");
}

void log_hardware_report(const Findings& found) {
    HardwareReport(found).print();
}

}  // namespace cairn::root
