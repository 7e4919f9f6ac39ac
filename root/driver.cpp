#include "root/driver.hpp"

#include "root/vmm.hpp"

namespace cairn::root {
namespace {

constexpr u64 driver_quota_pages = 64;
constexpr unsigned max_failed_starts = 4;

Service::Settings settings_for(const Module& module, size_t number,
                               const Text<max_name_length>& name) {
    if (!module.is_driver_vm())
        return {name, module.name, number, driver_quota_pages, true};
    u16 boot_seconds = u16((module.start_timeout_ms + 999) / 1000);
    return {name, "vmm", number, vmm_quota_pages(module, 1), true, boot_seconds};
}

}  // namespace

Driver::Driver(Memory& memory, Terminal& terminal, Devices& devices, pci::Entry& function,
               const Module& module, size_t module_number, const Text<max_name_length>& name)
    : memory_(memory), device_(function.device), module_(module),
      service_(memory, terminal, settings_for(module, module_number, name)),
      holding_(memory, devices,
               {module.is_driver_vm() ? pci::Owner::Kind::driver_vm : pci::Owner::Kind::driver,
                service_.name(), service_.client()}),
      kind_(module.is_driver_vm()
                ? static_cast<DriverKind&>(vm_.emplace(memory, holding_, service_, module))
                : native_.emplace(memory, holding_, service_, module)) {
    holding_.take(function);
}

// Setting up.

void Driver::open(bool allows_no_iommu, u64 table_pages, size_t service_count) {
    stopped_at_ = now_ms();
    auto outcome = claim(allows_no_iommu, table_pages, service_count);
    is_open_ = outcome.has_value();
    if (!is_open_)
        service_.refuse(outcome.error());
}

Result<void, Refusal> Driver::claim(bool allows_no_iommu, u64 table_pages, size_t service_count) {
    auto control = memory_.take(sizeof(DriverControl));
    if (!control)
        return Refusal("{}", explain(control.error()));
    service_.open(*control, service_count);
    lease_.bind(service_.control<DriverControl>().link, service_.boot_seconds());
    return kind_.open(allows_no_iommu, table_pages);
}

Result<void> Driver::serve(const DriverClient& client) {
    client_ = client;
    return kind_.serve(client);
}

// Running.

u64 Driver::supervise() {
    if (!is_open_) {
        if (service_.is_due())
            service_.refuse("its device cannot be used before the machine is rebooted");
        return never;
    }
    u64 crashes = service_.life().crashes();
    if (lease_.is_confirmed())
        service_.note_boot();
    if (service_.watch(lease_.is_overdue()))
        note_end(service_.life().crashes() != crashes);
    u64 due = holding_.advance();
    is_stopping_ = due != never;
    if (is_stopping_)
        return due;
    if (holding_.is_ready() && holding_.was_reset())
        lease_.clear();
    if (service_.is_due() && !client_ && kind_.needs_client())
        service_.refuse("no service can use it; root's earlier lines say why");
    if (service_.is_due() && service_.process().zero_ram(true))
        start();

    // Its requests are failed now, and one that was not reset could still hold them.
    is_open_ = !is_gone() || holding_.was_reset();
    return service_.due();
}

void Driver::note_end(bool has_crashed) {
    stop_function();
    if (lease_.is_confirmed() || !client_)
        failed_starts_ = 0;
    else if (has_crashed && ++failed_starts_ >= max_failed_starts)
        service_.refuse("it keeps crashing before it serves; its last lines say why");
}

void Driver::stop_function() {
    stopped_at_ = now_ms();
    kind_.disconnect();
    holding_.stop();
}

void Driver::start() {
    if (!holding_.is_ready()) {
        service_.refuse("its device does not come back from a reset; check that it is seated");
        stop_function();  // For when it is asked to try again.
        return;
    }
    u64 waited = now_ms() - stopped_at_;
    if (!service_.start(
            [&](Process& process, ServiceStart common) { return furnish(process, common); }))
        return stop_function();
    log("{}: started on device {}, {} for {} ms", service_.name(), pci_name(device()),
        holding_.was_reset() ? "which was reset and left alone" : "which was stopped", waited);
}

Result<void> Driver::furnish(Process& process, ServiceStart common) {
    if (client_) {
        TRY(process.map_shared(link_address, client_->channel, read_write));
        TRY(process.grant(client_->wakeup, selectors::clients, Rights::up,
                          module_.serves == Protocol::net ? net_badge : block_badge));
    }
    lease_.renew();
    return kind_.furnish(common, client_);
}

// Shutting down.

void Driver::ask_to_finish() {
    service_.ask_to_finish();
    if (service_.life().state() == RunState::waiting)
        service_.restart();  // Without its back-off.
}

/// What an earlier life has written may still be in a disk's cache, and only then is it worth
/// waiting for a driver to start or to boot.
bool Driver::advance_finish() {
    const Lifecycle& life = service_.life();
    bool must_flush =
        module_.serves == Protocol::block && life.starts() > (life.is_alive() ? 1 : 0);
    if (must_flush && life.state() == RunState::waiting) {
        supervise();
        return false;
    }
    return service_.has_finished() || (service_.is_booting() && !must_flush);
}

void Driver::shut_down() {
    service_.destroy();
    holding_.shut_down();
}

}  // namespace cairn::root
