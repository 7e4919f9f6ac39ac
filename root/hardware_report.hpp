// What root says about the machine: at each boot, and in the hardware report (docs/hardware.md).
#pragma once

#include "root/firmware.hpp"
#include "root/pci_inventory.hpp"
#include "root/processor.hpp"

namespace cairn::root {

/// Logs the mitigations that are in force, and what they leave open.
void log_speculation(const BootInfo& boot, u16 core_count, bool shares_cores);

struct Findings {
    const BootInfo& boot;
    Bytes multiboot;
    Processor processor;
    std::string_view virtualization_problem;
    u16 core_count;
    u64 free_memory;
    std::span<const u32> tables;  ///< The signatures of ACPI's tables.
    Bytes fadt;
    bool has_sleep_types, has_date, has_keyboard;
    const pci::Inventory& devices;
    std::span<const Module> modules;
};

/// Logs lines that fit an 80-column screen. The most important come last.
void log_hardware_report(const Findings& found);

}  // namespace cairn::root
