#include "drivers/nvme/namespaces.hpp"

#include "lib/block_check.hpp"
#include "lib/log.hpp"
#include <algorithm>
#include <bit>

namespace cairn::nvme {
namespace {

using block::Operation;
using block::Status;

constexpr u64 no_limit = ~u64{0};
constexpr u64 max_listed_transfer = sizeof(CommandPage) / sizeof(u64) * page_size;

u64 limit_of_order(u8 order) {
    return order == 0 || order > 32 ? no_limit : page_size << order;
}

/// Names each page of the data (4.3). Returns false unless the segments have the protocol's shape
/// and add up to the request's size, which must be at most `max_listed_transfer`.
bool describe_data(const block::Request& request, Command& command, CommandPage& page,
                   u64 page_address) {
    u64 left = request.command.size, last_end = 0;
    u32 listed = 0;
    for (u32 index = 0; index < request.command.segment_count; ++index) {
        auto [address, size] = request.segments[index];
        u64 misalignment = index == 0 ? address % 4 : (last_end | address) % page_size;
        if (misalignment || size == 0 || size > left || !fits(address, size, no_limit - page_size))
            return false;
        left -= size;
        last_end = address + size;
        u64 next = address;
        if (index == 0) {
            command.prp1 = address;
            next = align_down(address, page_size) + page_size;
        }
        for (; next < last_end; next += page_size)
            page.prp_list[listed++] = next;
    }
    if (listed != 0)
        command.prp2 = listed == 1 ? page.prp_list[0] : page_address;
    return left == 0;
}

}  // namespace

void Namespaces::set_limits(const ControllerIdentity& controller, const NvmLimits& limits) {
    max_transfer_ = std::min(limit_of_order(controller.max_transfer_order), max_listed_transfer);
    has_cache_ = controller.write_cache & ControllerIdentity::has_cache;

    // The transfer limit need not apply to zeroes, but some controllers apply it all the same.
    if (controller.optional_commands & ControllerIdentity::has_write_zeroes)
        max_write_zeroes_ = limit_of_order(
            limits.write_zeroes_order ? limits.write_zeroes_order : controller.max_transfer_order);
    if (controller.optional_commands & ControllerIdentity::has_datasets)
        max_discard_blocks_ = std::min(limits.range_blocks ? limits.range_blocks : max_range_blocks,
                                       limits.dataset_blocks ? limits.dataset_blocks : no_limit);
}

void Namespaces::add(u32 id, const NamespaceIdentity& identity) {
    if (identity.blocks == 0)
        return;  // Not in use.
    auto [metadata_size, order, _] = identity.formats[identity.format_index()];
    if (metadata_size != 0)
        return log("namespace {} is left out: its blocks carry {} bytes of metadata; format it "
                   "without",
                   id, metadata_size);
    if (order < 9 || order > 12)
        return log("namespace {} is left out: its blocks have 2^{} bytes; format it with 512 to "
                   "4096",
                   id, order);
    if (identity.format_index() > identity.last_format || identity.blocks > no_limit >> order)
        return log("namespace {} is left out: the controller gives an impossible size or format",
                   id);
    if (count_ == block::max_units)
        return log("namespace {} is left out: only the first {} are served", id, block::max_units);

    bool is_read_only = identity.attributes & NamespaceIdentity::write_protected;
    ids_[count_] = id;
    units_[count_++] = {
        .size = identity.blocks << order,
        .block_size = 1u << order,
        .flags = is_read_only ? block::Unit::read_only : 0,
        .max_transfer = max_transfer_,
        .max_write_zeroes = std::min(max_write_zeroes_, max_command_blocks << order),
        .max_discard = max_discard_blocks_ << order,
        .identity = id,
    };
}

std::optional<Status> Namespaces::translate(const block::Request& request, Command& command,
                                            CommandPage& page, u64 page_address) const {
    const block::Command& asked = request.command;
    if (asked.unit >= count_)
        return Status::invalid;
    const block::Unit& unit = units_[asked.unit];
    command = {.namespace_id = ids_[asked.unit]};

    switch (asked.operation) {
    case Operation::read: command.opcode = opcodes::read; break;
    case Operation::write: command.opcode = opcodes::write; break;
    case Operation::write_zeroes: command.opcode = opcodes::write_zeroes; break;
    case Operation::discard: command.opcode = opcodes::manage_dataset; break;
    case Operation::flush:
        command.opcode = opcodes::flush;
        return has_cache_ ? std::nullopt : std::optional(Status::ok);
    }
    if (auto checked = check_range(asked, unit); !checked)
        return checked.error().status;
    if (asked.size == 0)
        return Status::invalid;

    int order = std::countr_zero(unit.block_size);
    u64 first_block = asked.offset >> order;
    u32 blocks = u32(asked.size >> order);
    if (asked.operation == Operation::discard) {
        page.range = {.blocks = blocks, .first_block = first_block};
        command.prp1 = page_address;
        command.dword11 = dataset_deallocate;
        return std::nullopt;
    }
    command.dword10 = u32(first_block);
    command.dword11 = u32(first_block >> 32);
    command.dword12 = blocks - 1;
    if (asked.operation != Operation::write_zeroes &&
        !describe_data(request, command, page, page_address))
        return Status::invalid;
    return std::nullopt;
}

}  // namespace cairn::nvme
