// What a client's request must satisfy before any of it is carried out.
#pragma once

#include "lib/block_check.hpp"
#include "services/blksvc/client_memory.hpp"

namespace cairn::blksvc {

using block::Refusal;

/// Also clears the fields that mean nothing to a flush.
inline Result<void, Refusal> check(block::Request& request, const block::Unit& unit,
                                   const ClientMemory& memory) {
    using enum block::Status;
    block::Command& command = request.command;
    u64 within_block = unit.block_size - 1;
    if (command.unit != 0)
        return Refusal{invalid, "names another unit"};
    if (command.operation == block::Operation::flush) {
        command.offset = command.size = 0;
        return {};
    }

    TRY(check_range(command, unit));
    if (!has_data(command.operation))
        return {};

    u64 total = 0;
    for (const block::Segment& segment : std::span(request.segments, command.segment_count)) {
        if (segment.address % 4 || segment.size & within_block)
            return Refusal{invalid, "has a misaligned segment"};
        if (!memory.holds(segment))
            return Refusal{invalid, "has a segment outside its memory"};
        total += segment.size;
    }
    if (total != command.size)
        return Refusal{invalid, "has segments that do not add up to its size"};
    return {};
}

/// Calls `visit` with the segments of a checked read or write, less their first `skipped` bytes,
/// for as long as it returns true.
inline void visit_segments(const block::Request& request, u64 skipped, auto visit) {
    for (const auto& [address, size] : std::span(request.segments, request.command.segment_count)) {
        if (skipped >= size)
            skipped -= size;
        else if (u64 start = std::exchange(skipped, 0);
                 !visit(block::Segment{address + start, size - start}))
            return;
    }
}

}  // namespace cairn::blksvc
