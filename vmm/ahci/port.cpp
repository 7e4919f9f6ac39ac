// A port's registers, and the way of a command from its slot to its answer.
#include "vmm/ahci/controller.hpp"

namespace cairn::vmm::ahci {
namespace {

namespace at = port_registers;
using Protocol = Command::Protocol;
using ata::FisFlags, ata::FisType;

constexpr u8 passed_diagnostics = 1;  ///< In the error field, after a reset.

constexpr GuestPhysical join(const u32 (&halves)[2], u64 alignment) {
    return {align_down(u64{halves[1]} << 32 | halves[0], alignment)};
}

constexpr bool is_queued(const ata::CommandFis& fis) {
    return (fis.flags & FisFlags::command) && (fis.command == ata::commands::read_queued ||
                                               fis.command == ata::commands::write_queued);
}

u8 error_of(const Command& command) {
    if (command.status == block::Status::invalid)
        return ata::Errors::not_found;
    return command.status == block::Status::io_error && command.operation == block::Operation::read
               ? ata::Errors::uncorrectable
               : ata::Errors::aborted;
}

}  // namespace

Port::Port(Controller& controller, unsigned number, GuestMemory& memory, const GuestDisk& grant,
           unsigned disk_number)
    : JobRunner(memory, grant, disk_number), controller_(controller), number_(number) {}

// Registers.

u32 Port::read(u32 offset) const {
    constexpr u32 link_up =
        LinkStatus::established | link_generation << LinkStatus::speed_shift | LinkStatus::active;
    const Registers& registers = state_.registers;
    switch (offset) {
    case at::command_list:
    case at::command_list + 4: return state_.command_list[offset / 4 % 2];
    case at::received_fises:
    case at::received_fises + 4: return state_.received_fises[offset / 4 % 2];
    case at::events: return registers.events;
    case at::enabled_events: return registers.enabled_events;
    case at::command: return read_command();
    case at::task_file: return read_task_file();
    case at::signature: return ata::signatures::disk;
    case at::link_status: return has_link() ? link_up : 0;
    case at::link_control: return registers.link_control;
    case at::active: return state_.engine.active;
    case at::issued: return state_.engine.issued;
    default: return 0;
    }
}

void Port::write(u32 offset, u32 value) {
    Registers& registers = state_.registers;
    switch (offset) {
    case at::command_list:
    case at::command_list + 4: state_.command_list[offset / 4 % 2] = value; break;
    case at::received_fises:
    case at::received_fises + 4: state_.received_fises[offset / 4 % 2] = value; break;
    case at::events: registers.events &= ~value; return raise(0);
    case at::enabled_events: registers.enabled_events = value; return raise(0);
    case at::command: return write_command(value);
    case at::link_control: return write_link_control(value);
    case at::active: state_.engine.active |= is_started() ? value : 0; break;
    case at::issued: return issue(is_started() ? value : 0);
    default: break;
    }
}

/// The driver must wait until a port that it has stopped no longer runs (10.1.2).
u32 Port::read_command() const {
    u32 command = state_.registers.command;
    return command | PortCommand::spin_up | PortCommand::power_on |
           u32{state_.engine.current} << PortCommand::current_slot_shift |
           (command & PortCommand::receive ? PortCommand::is_receiving : 0) |
           (is_started() || is_stopping() ? PortCommand::is_running : 0);
}

u32 Port::read_task_file() const {
    if (state_.engine.is_exclusive || !has_link() || is_stopping())
        return ata::Status::busy;
    return u32{state_.registers.error} << 8 | state_.registers.status;
}

void Port::write_command(u32 value) {
    if (is_started() && !(value & PortCommand::start))
        stop();
    if (value & PortCommand::list_override)
        state_.registers.status &= ~ata::Status::busy;
    state_.registers.command = value & (PortCommand::start | PortCommand::receive);
    send_signature();
}

/// The link is down for as long as the driver holds it in reset, or offline.
void Port::write_link_control(u32 value) {
    state_.registers.link_control = value;
    if (!has_link()) {
        stop();
        state_.registers.status = ready;
        state_.registers.error = passed_diagnostics;
        state_.registers.owes_signature = true;
    }
    send_signature();
}

void Port::reset() {
    stop();
    state_.registers = {};
    raise(0);
}

void Port::stop() {
    drop_jobs();
    state_.engine = {};
}

void Port::follow_controller() {
    if (!controller_.is_bus_master() && state_.engine.running != 0) {
        complain("bus mastering was turned off while commands were under way; the port halts");
        Engine before = state_.engine;
        stop();
        state_.engine = {.issued = before.issued, .active = before.active, .is_halted = true};
        raise(Events::bus_error);
    }
    advance();
}

void Port::raise(u32 events) {
    Registers& registers = state_.registers;
    registers.events |= events;
    controller_.set_pending(number_, registers.events & registers.enabled_events);
}

// From a slot to a job.

void Port::issue(u32 slots) {
    Engine& engine = state_.engine;
    for (u32 fresh = slots & ~engine.issued; fresh != 0; fresh &= fresh - 1)
        engine.line[(engine.first + engine.count++) % max_slots] = u8(std::countr_zero(fresh));
    engine.issued |= slots;
    advance();
}

GuestPhysical Port::header_of(u8 slot) const {
    return join(state_.command_list, alignof(CommandList)) + slot * sizeof(CommandHeader);
}

/// A write that was dropped must not land on top of a later one. Commands that need no job do not
/// wait for it, so a driver that resets the port while blksvc is away finds the disk again.
u8 Port::next_job() {
    Engine& engine = state_.engine;
    while (engine.due == 0 || has_strays()) {
        if (!fetch())
            return no_job;
    }
    u8 slot = u8(std::countr_zero(engine.due));
    engine.due &= engine.due - 1;
    return slot;
}

/// Begins the first command in line, unless it has to wait.
bool Port::fetch() {
    Engine& engine = state_.engine;
    u8 slot = engine.line[engine.first];
    if (engine.count == 0 || engine.is_exclusive || engine.failure.error || engine.is_halted ||
        (engine.running & bit(slot)) || !has_link() || !controller_.may_fetch())
        return false;
    auto header = memory_.read<CommandHeader>(header_of(slot));
    GuestPhysical table{header ? align_down(header->table, alignof(CommandTable)) : 0};
    auto fis = memory_.read<ata::CommandFis>(table);
    if (!header || !fis) [[unlikely]] {
        complain("a command is not in RAM; the port halts");
        engine.is_halted = true;
        raise(Events::bus_error);
        return false;
    }
    if (!is_queued(*fis) && engine.running != 0)
        return false;

    engine.first = (engine.first + 1) % max_slots;
    --engine.count;
    engine.current = slot;
    if (fis->type == FisType::to_device && !(fis->flags & FisFlags::command)) [[unlikely]] {
        control(slot, *fis);
        return true;
    }
    Command& command = record(slot);
    command.clear();
    command.fis = *fis;
    command.protocol = is_queued(*fis) ? Protocol::queued : Protocol::plain;
    command.data_size = command.data_left = 0;
    command.data.open(table + sizeof(CommandTable), header->region_count);
    state_.registers.status = ready;
    state_.registers.error = 0;
    engine.running |= u32(bit(slot));
    if (is_queued(*fis))
        engine.issued &= ~u32(bit(slot));
    else
        engine.is_exclusive = true;

    // A queued command's tag tells the controller whose regions to use (5.5.1).
    bool is_sound = fis->type == FisType::to_device &&
                    (!is_queued(*fis) || u8(fis->count) >> ata::CommandFis::tag_shift == slot);
    settle(slot, is_sound ? execute(command) : reject(command, "is malformed"));
    return true;
}

/// A soft reset is two of these frames, of which the first has the bit set (10.4.1).
void Port::control(u8 slot, const ata::CommandFis& fis) {
    Registers& registers = state_.registers;
    state_.engine.issued &= ~u32(bit(slot));
    registers.owes_signature = !(fis.control & ata::CommandFis::soft_reset);
    registers.status = registers.owes_signature ? ready : ata::Status::busy;
    registers.error = passed_diagnostics;
    send_signature();
}

// From a job to an answer.

void Port::conclude(u8 slot) {
    Command& command = record(slot);
    settle(slot, command.status == block::Status::ok && command.data_left != 0 && proceed(command));
}

/// Of several that fail, the guest hears of one. The others stay active, so it tries them again.
void Port::settle(u8 slot, bool has_job) {
    Engine& engine = state_.engine;
    if (has_job) {
        engine.due |= u32(bit(slot));
        return;
    }
    const Command& command = record(slot);
    engine.running &= ~u32(bit(slot));
    engine.is_exclusive = false;
    if (command.status != block::Status::ok)
        engine.failure = {slot, error_of(command)};
    else if (command.protocol == Protocol::queued)
        engine.finished |= u32(bit(slot));
    else
        finish_alone(slot);
}

/// A disk that has sent data by PIO sends no further frame.
void Port::finish_alone(u8 slot) {
    const Command& command = record(slot);
    (void)memory_.write(header_of(slot) + offsetof(CommandHeader, transferred), command.data_size);
    state_.engine.issued &= ~u32(bit(slot));
    ata::StatusFis fis{.type = FisType::to_host,
                       .flags = FisFlags::interrupt,
                       .status = ready,
                       .address = command.fis.address,
                       .count = command.fis.count};
    if (command.protocol == Protocol::pio_in) {
        fis.type = FisType::pio_setup;
        fis.flags |= FisFlags::data_to_host;
        fis.status |= ata::Status::data_request;
        fis.ending_status = ready;
        fis.transfer_size = std::min(command.data_size, unit_.block_size);
        receive(offsetof(ReceivedFises, pio_setup), fis);
        raise(Events::pio_setup_fis);
    } else {
        receive(offsetof(ReceivedFises, status), fis);
        raise(Events::status_fis);
    }
}

void Port::show_results() {
    Engine& engine = state_.engine;
    if (u32 tags = std::exchange(engine.finished, 0)) {
        engine.active &= ~tags;
        receive(offsetof(ReceivedFises, device_bits),
                ata::DeviceBitsFis{FisType::device_bits, FisFlags::interrupt, ready, 0, tags});
        raise(Events::device_bits_fis);
    }
    if (engine.failure.error && engine.running == 0) [[unlikely]]
        report_failure();
}

/// The command stays issued or active, and the port does nothing until it is stopped (6.2.2).
[[gnu::cold, gnu::noinline]] void Port::report_failure() {
    constexpr u8 status = ata::Status::ready | ata::Status::error;
    auto [slot, error] = std::exchange(state_.engine.failure, {});
    const Command& command = record(slot);
    state_.engine.is_halted = true;
    state_.registers.status = status;
    state_.registers.error = error;
    ata::StatusFis fis{.type = FisType::to_host,
                       .flags = FisFlags::interrupt,
                       .status = status,
                       .error = error,
                       .address = command.fis.address,
                       .count = command.fis.count};
    if (command.protocol == Protocol::queued) {
        state_.queue_error = {slot, fis};
        receive(offsetof(ReceivedFises, device_bits),
                ata::DeviceBitsFis{FisType::device_bits, FisFlags::interrupt, status, error, 0});
        raise(Events::task_file_error | Events::device_bits_fis);
    } else {
        receive(offsetof(ReceivedFises, status), fis);
        raise(Events::task_file_error | Events::status_fis);
    }
}

/// The frame waits until the port takes frames.
void Port::send_signature() {
    Registers& registers = state_.registers;
    if (!has_link() || !(registers.command & PortCommand::receive) ||
        !std::exchange(registers.owes_signature, false))
        return;
    receive(offsetof(ReceivedFises, status),
            ata::StatusFis{.type = FisType::to_host,
                           .status = ready,
                           .error = passed_diagnostics,
                           .address = ata::Address::of(ata::signatures::disk >> 8, 0),
                           .count = u8(ata::signatures::disk)});
}

/// A frame whose place is not in RAM is lost.
template <typename Fis>
void Port::receive(u64 offset, const Fis& fis) {
    static_assert(std::has_unique_object_representations_v<Fis>, "padding would leak");
    if ((state_.registers.command & PortCommand::receive) && controller_.is_bus_master())
        (void)memory_.write(join(state_.received_fises, alignof(ReceivedFises)) + offset, fis);
}

}  // namespace cairn::vmm::ahci
