#include "kernel/hypercalls/hypercalls.hpp"
#include "kernel/iommu/iommus.hpp"
#include "kernel/x86/reset.hpp"

namespace cairn::kernel::hypercalls {
namespace {

Result<void> check_authority(Thread& caller, Selector machine) {
    TRY(caller.domain().capabilities().lookup<Domain>(machine, Rights::machine));
    return {};
}

Result<Device> to_device(u64 number) {
    return number == Device(number) ? Result<Device>(Device(number)) : Error::bad_argument;
}

Result<interrupts::Target> find_target(Thread& caller, Arguments arguments) {
    TRY(check_authority(caller, arguments[0]));
    auto slot = caller.domain().capabilities().slot(arguments[1]);
    if (!slot.allows(Rights::up))
        return Error::bad_capability;
    Cpu* cpu = TRY(Cpu::find(arguments[3]));
    if (slot.object<Semaphore>().has_line(slot.badge()))
        return Error::occupied;
    return interrupts::Target{slot.object<Semaphore>(), slot.badge(), cpu->number, cpu->apic_id};
}

}  // namespace

Result<Values> bind_interrupt(Thread& caller, Arguments arguments) {
    auto target = TRY(find_target(caller, arguments));
    InterruptFlags flags{arguments[4]};
    if (has(flags, ~(InterruptFlags::level | InterruptFlags::active_low)))
        return Error::bad_argument;
    TRY(arguments[2] == fault_interrupt ? interrupts::bind_faults(target)
                                        : interrupts::bind_pin(target, arguments[2], flags));
    return Values{};
}

Result<Values> bind_message(Thread& caller, Arguments arguments) {
    auto target = TRY(find_target(caller, arguments));
    Device device = TRY(to_device(arguments[2]));
    auto message = TRY(interrupts::bind_message(target, device));
    return Values{message.address, message.data};
}

Result<Values> assign_device(Thread& caller, Arguments arguments) {
    TRY(check_authority(caller, arguments[0]));
    Device device = TRY(to_device(arguments[1]));
    Domain* domain = nullptr;
    if (arguments[2] != no_selector)
        domain = TRY(caller.domain().capabilities().lookup<Domain>(arguments[2], Rights::create));
    if (!iommu::iommus)
        return Error::unsupported;
    TRY(iommu::iommus->assign(device, domain ? &domain->dma() : nullptr));
    return Values{};
}

Result<Values> read_fault(Thread& caller, Arguments arguments) {
    TRY(check_authority(caller, arguments[0]));
    if (!iommu::iommus)
        return Error::not_found;
    iommu::Fault fault = TRY(iommu::iommus->take_fault());
    return Values{std::bit_cast<u64>(fault.what), fault.address};
}

Result<Values> query_device(Thread& caller, Arguments arguments) {
    TRY(check_authority(caller, arguments[0]));
    Device device = TRY(to_device(arguments[1]));
    iommu::Source source = iommu::iommus ? iommu::iommus->source_of(device) : iommu::Source{};
    if (!source.unit)
        return Error::unsupported;
    return Values{source.requester, iommu::iommus->regions_of(device)};
}

Result<Values> reset_machine(Thread& caller, Arguments arguments) {
    TRY(check_authority(caller, arguments[0]));
    reset::now();
}

}  // namespace cairn::kernel::hypercalls
