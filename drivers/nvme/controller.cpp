#include "drivers/nvme/controller.hpp"

#include "lib/log.hpp"
#include <algorithm>
#include <cairn/bytes.hpp>

namespace cairn::nvme {
namespace {

// In microseconds. A controller states no limit for commands, and may state none for shutdown.
constexpr u64 second = 1'000'000;
constexpr u64 command_patience = 30 * second, min_shutdown_timeout = 5 * second;
constexpr u64 min_pause = 20, max_pause = 100'000;
constexpr u64 rest_after_disabling = 2'300'000;

constexpr u32 admin_entries = 32, understated_entries = 64;

bool allows_order(u8 orders, u64 order) {
    return bits(orders, 3, 0) <= order && order <= bits(orders, 7, 4);
}

}  // namespace

Controller::Controller(Platform& platform, const DriverStart& start)
    : platform_(platform), start_(start),
      memory_(*reinterpret_cast<DmaMemory*>(start.dma.cpu.address)),
      device_offset_(start.dma.device_address - start.dma.cpu.address),
      ticks_per_millisecond_(start.service.tsc_hz / 1000),
      quirks_(start.vendor_id, start.device_id), admin_(platform, memory_.admin, 0),
      io_(platform, memory_.io, 1) {}

// Waiting.

u64 Controller::pause_after(u64 waited) const {
    return std::clamp(waited / 4, ticks(min_pause), ticks(max_pause));
}

/// Returns false at the timeout, having looked once more after it.
Outcome<bool> Controller::await(u64 timeout, auto is_done) {
    for (u64 begin = platform_.now(), now = begin;;) {
        if (TRY(is_done()))
            return true;
        if (now - begin > timeout)
            return false;
        u64 asleep = platform_.now();
        platform_.sleep(asleep + pause_after(now - begin));
        now = platform_.now();
        waited_ += now - asleep;
    }
}

Outcome<u32> Controller::read_status() {
    u32 status = platform_.read(registers::status);
    if (status != registers::absent)
        return status;
    log("the controller does not answer; it was removed or has lost its link");
    return Ending::failed;
}

Outcome<> Controller::await_status(u32 mask, u32 value, u64 timeout, const char* action) {
    u32 status = 0;
    auto has_value = [&]() -> Outcome<bool> {
        status = TRY(read_status());
        return (status & mask) == value;
    };
    if (TRY(await(timeout, has_value)))
        return {};
    log("the controller did not {} within {} ms (status {:#x})", action,
        microseconds(timeout) / 1000, status);
    return Ending::failed;
}

Outcome<> Controller::check_health() {
    u32 status = TRY(read_status());
    if ((status & (ControllerStatus::ready | ControllerStatus::fatal)) == ControllerStatus::ready)
        return {};
    log("the controller {} (status {:#x})",
        status & ControllerStatus::fatal ? "reports a fatal error" : "is not ready", status);
    return Ending::failed;
}

// Admin commands.

void Controller::submit_admin(Command command) {
    command.id = admin_id_ = (admin_id_ + 1) % 0x8000;
    admin_deadline_ = platform_.now() + command_timeout_;
    admin_.push(command);
    admin_.ring();
}

Outcome<std::optional<Completion>> Controller::poll_admin() {
    bool is_late = platform_.now() > admin_deadline_;
    auto completion = admin_.pop();
    if (!completion) {
        if (!is_late)
            return completion;
        log("an admin command got no answer within {} ms", microseconds(command_timeout_) / 1000);
        return Ending::failed;
    }
    if (!admin_.is_plausible(*completion) || completion->id != admin_id_) {
        log("the controller answered an admin command that it was not given");
        return Ending::failed;
    }
    admin_deadline_ = never;
    admin_.ring();
    return completion;
}

Outcome<Completion> Controller::run(const Command& command) {
    submit_admin(command);
    std::optional<Completion> completion;
    auto is_answered = [&]() -> Outcome<bool> {
        completion = TRY(poll_admin());
        if (!completion)
            TRY(check_health());
        return completion.has_value();
    };
    TRY(await(never, is_answered));
    return *completion;
}

Outcome<> Controller::require(const Command& command, const char* action) {
    u16 status = TRY(run(command)).status();
    if (status == statuses::success)
        return {};
    log("the controller failed to {} (status {:#x})", action, status);
    return Ending::failed;
}

Command Controller::identify(Identify subject, u32 namespace_id, const void* page) const {
    return {.opcode = opcodes::identify,
            .namespace_id = namespace_id,
            .prp1 = device_address(page),
            .dword10 = std::to_underlying(subject)};
}

template <typename Identity>
Identity Controller::identity() const {
    Identity copy = *read_at<Identity>(memory_.identity, 0);
    std::atomic_signal_fence(std::memory_order_seq_cst);  // No second load after checks.
    return copy;
}

void Controller::abort(u16 id) {
    submit_admin({.opcode = opcodes::abort, .dword10 = u32(id) << 16 | io_.id()});
}

// Bring-up, in the order of 7.6.1.

Outcome<> Controller::bring_up() {
    TRY(read_capabilities());
    TRY(disable());  // Until here the last life's commands may run, so memory is left as it is.
    TRY(enable());
    TRY(identify_controller());
    TRY(create_io_queue());
    TRY(find_namespaces());
    log("ready with {} namespace(s), {} commands at once and {}; waited {} us for the hardware",
        namespaces_.units().size(), std::min(io_.capacity(), block::depth),
        has_interrupt() ? "an interrupt" : "polling", microseconds(waited_));
    return {};
}

Outcome<> Controller::read_capabilities() {
    u64 size = start_.bars[0].size;
    if (size <= registers::doorbells) {
        log("BAR 0 has {} bytes, too few for an NVMe controller; check class= or id=", size);
        return Ending::refused;
    }
    TRY(read_status());
    capabilities_.raw = platform_.read(registers::capabilities);
    capabilities_.raw |= u64{platform_.read(registers::capabilities + 4)} << 32;
    version_ = platform_.read(registers::version);
    queue_entries_ = std::min(capabilities_.max_queue_entries(), Queue::max_entries);
    if (queue_entries_ == 1 && quirks_.understates_queues())
        queue_entries_ = understated_entries;

    const char* flaw = nullptr;
    if (!capabilities_.has_nvm_commands())
        flaw = "it lacks the NVM command set";
    else if (capabilities_.min_page_size() != page_size)
        flaw = "it cannot use pages of 4 KiB";
    else if (queue_entries_ < 2)
        flaw = "its queues hold no command";
    else if (!fits(registers::doorbells + 3 * capabilities_.doorbell_stride(), 4, size))
        flaw = "its doorbells lie outside BAR 0";
    if (flaw) {
        log("cannot use the controller: {} (capabilities {:#x})", flaw, capabilities_.raw);
        return Ending::refused;
    }

    u64 half_seconds = std::max(capabilities_.ready_half_seconds(), 1u);
    if (capabilities_.has_ready_timeouts())
        half_seconds =
            std::max(half_seconds, bits(platform_.read(registers::ready_timeouts), 15, 0));
    ready_timeout_ = ticks(half_seconds * second / 2);
    command_timeout_ = ticks(command_patience);
    return {};
}

Outcome<> Controller::disable() {
    // The enable bit may change only when the ready bit has followed it (3.1.5). If that never
    // happens, clearing it is still the one thing left to try.
    auto has_followed = [&]() -> Outcome<bool> {
        return (TRY(read_status()) & (ControllerStatus::ready | ControllerStatus::fatal)) != 0;
    };
    if (platform_.read(registers::configuration) & Configuration::enable)
        TRY(await(ready_timeout_, has_followed));
    platform_.write(registers::configuration, 0);
    if (quirks_.needs_rest())
        TRY(await(ticks(rest_after_disabling), []() -> Outcome<bool> { return false; }));
    return await_status(ControllerStatus::ready, 0, ready_timeout_, "stop");
}

Outcome<> Controller::enable() {
    auto write_address = [&](u32 offset, const void* queue) {
        platform_.write(offset, u32(device_address(queue)));
        platform_.write(offset + 4, u32(device_address(queue) >> 32));
    };
    admin_.prepare(admin_entries, capabilities_.doorbell_stride());
    platform_.write(registers::admin_sizes, (admin_entries - 1) << 16 | (admin_entries - 1));
    write_address(registers::admin_submissions, memory_.admin.submissions);
    write_address(registers::admin_completions, memory_.admin.completions);

    platform_.write(registers::configuration, Configuration::entry_sizes);
    platform_.write(registers::configuration, Configuration::entry_sizes | Configuration::enable);
    TRY(await_status(ControllerStatus::ready, ControllerStatus::ready, ready_timeout_, "start"));

    // The admin queue always interrupts, which without MSI would be on a pin that others share.
    if (!has_interrupt())
        platform_.write(registers::interrupt_mask_set, 1);
    return {};
}

Outcome<> Controller::identify_controller() {
    TRY(require(identify(Identify::controller, 0, memory_.identity), "identify itself"));
    auto controller = identity<ControllerIdentity>();
    if (!allows_order(controller.submission_orders, 6) ||
        !allows_order(controller.completion_orders, 4)) {
        log("cannot use the controller: its queue entries do not have the standard sizes");
        return Ending::refused;
    }
    if (quirks_.has_bad_write_zeroes())
        controller.optional_commands &= ~ControllerIdentity::has_write_zeroes;
    last_namespace_ = controller.last_namespace;
    shutdown_timeout_ =
        ticks(std::max(u64{controller.shutdown_microseconds}, min_shutdown_timeout));

    // These limits began as an addition to 1.4, and a controller without them refuses the question.
    NvmLimits limits{};
    if (version_ >= version_1_4 &&
        TRY(run(identify(Identify::nvm_limits, 0, memory_.identity))).status() == statuses::success)
        limits = identity<NvmLimits>();
    namespaces_.set_limits(controller, limits);
    return {};
}

Outcome<> Controller::create_io_queue() {
    // Counts start from zero, so this asks for one queue of each kind, and no answer gives fewer.
    TRY(require({.opcode = opcodes::set_features, .dword10 = feature_queue_count, .dword11 = 0},
                "allot an I/O queue"));

    io_.prepare(queue_entries_, capabilities_.doorbell_stride());
    u32 size_and_id = io_.capacity() << 16 | io_.id();
    TRY(require({.opcode = opcodes::create_completions,
                 .prp1 = device_address(memory_.io.completions),
                 .dword10 = size_and_id,
                 .dword11 = queue_is_contiguous | (has_interrupt() ? queue_interrupts : 0)},
                "create a completion queue"));

    // Round robin has no priorities, but Intel's 600p heeds them all the same, and 0 is "urgent".
    return require({.opcode = opcodes::create_submissions,
                    .prp1 = device_address(memory_.io.submissions),
                    .dword10 = size_and_id,
                    .dword11 = u32(io_.id()) << 16 | queue_is_contiguous | medium_priority},
                   "create a submission queue");
}

Outcome<> Controller::find_namespaces() {
    // Some drives lack the list though their version calls for it.
    Command list = identify(Identify::active_list, 0, memory_.namespace_list);
    bool has_list = version_ >= version_1_1 && TRY(run(list)).status() == statuses::success;

    // The list ascends and ends in a zero. Insisting on that keeps two units off one namespace.
    u32 previous = 0;
    for (u32& listed : memory_.namespace_list) {
        u32 id = has_list ? std::atomic_ref(listed).load() : previous + 1;
        if (id <= std::exchange(previous, id) || id > last_namespace_)
            break;
        Completion answer = TRY(run(identify(Identify::name_space, id, memory_.identity)));
        if (answer.status() == statuses::success) {
            namespaces_.add(id, identity<NamespaceIdentity>());
            continue;
        }
        log("the controller failed to identify namespace {} (status {:#x})", id, answer.status());
        if (!answer.is_final())
            return Ending::failed;  // Going on would number the units differently in this life.
    }
    return {};
}

// Shutdown, in the order of 7.6.2.

Outcome<> Controller::shut_down() {
    // The cache is worth saving even if the queues will not go.
    if (require({.opcode = opcodes::delete_submissions, .dword10 = io_.id()}, "delete a queue"))
        (void)require({.opcode = opcodes::delete_completions, .dword10 = io_.id()},
                      "delete a queue");
    platform_.write(registers::configuration, Configuration::entry_sizes | Configuration::enable |
                                                  Configuration::normal_shutdown);
    return await_status(ControllerStatus::shutdown, ControllerStatus::shut_down, shutdown_timeout_,
                        "shut down");
}

}  // namespace cairn::nvme
