// Puts together the datagrams that come to one guest in fragments.
//
// Only a first fragment tells whose a datagram is. The others wait for it in the gateway.
#pragma once

#include "services/netsvc/sockets/stack/ip.hpp"

namespace cairn::netsvc {

class Reassembly {
public:
    static constexpr u32 max_size = 0xffff;
    using Buffer = std::span<u8, max_size>;

    struct Fragment {
        Tuple name;  ///< What all of a datagram's have in common.
        u32 offset;
        bool is_last;
        Bytes bytes;
    };

    explicit Reassembly(Namespace& space) : space_(space) {}

    bool awaits(const Tuple& name) { return find(name); }

    /// Takes a first fragment, or one that it awaits. Returns the size of the datagram if that is
    /// whole now, and then it is in `whole`.
    std::optional<u32> add(const Fragment& fragment, Buffer whole) {
        Puzzle* puzzle = find(fragment.name);
        if (!puzzle) {
            puzzle = std::ranges::min_element(puzzles_, {}, &Puzzle::ticks_left);
            give_up(*puzzle);
            *puzzle = {fragment.name, ticks};
        }
        if (!fit(*puzzle, fragment)) {
            give_up(*puzzle);
            return std::nullopt;
        }
        u32 size = puzzle->size;
        if (puzzle->present != size)
            return std::nullopt;
        for (Piece* piece = puzzle->pieces; piece; piece = piece->next)
            __builtin_memcpy(&whole[piece->start], piece + 1, piece->end - piece->start);
        forget(*puzzle);
        return size;
    }

    /// With the gateway's. Returns whether it has given one up.
    bool tick() {
        bool is_over = false;
        for (Puzzle& puzzle : puzzles_) {
            is_over |= puzzle.ticks_left == 1;
            if (puzzle.ticks_left == 1)
                give_up(puzzle);
            else if (puzzle.ticks_left != 0)
                --puzzle.ticks_left;
        }
        return is_over;
    }

private:
    static constexpr u32 ticks = 10, max_pieces = 128;

    /// Its bytes follow it.
    struct Piece {
        Piece* next;
        u32 start, end;
    };

    struct Puzzle {
        Tuple name;
        u32 ticks_left;  ///< 0 if it is unused.
        u32 size;        ///< 0 until the last fragment has told it.
        u32 present, count;
        Piece* pieces;
    };

    Puzzle* find(const Tuple& name) {
        auto found = std::ranges::find_if(
            puzzles_, [&](const Puzzle& it) { return it.ticks_left != 0 && it.name == name; });
        return found != std::end(puzzles_) ? found : nullptr;
    }

    /// A duplicate is ignored, and any other overlap spoils the datagram (RFC 5722).
    bool fit(Puzzle& puzzle, const Fragment& fragment) {
        u32 size = u32(fragment.bytes.size()), start = fragment.offset, end = start + size;
        if (size == 0 || end > (puzzle.size ? puzzle.size : max_size))
            return false;
        for (const Piece* piece = puzzle.pieces; piece; piece = piece->next) {
            if (piece->start == start && piece->end == end)
                return true;
            if (piece->end > start && (piece->start < end || fragment.is_last))
                return false;
        }
        if (puzzle.count == max_pieces || space_.arena.is_tight())
            return false;
        void* block = space_.arena.allocate(sizeof(Piece) + size);
        if (!block)
            return false;
        puzzle.pieces = new (block) Piece{puzzle.pieces, start, end};
        __builtin_memcpy(static_cast<u8*>(block) + sizeof(Piece), fragment.bytes.data(), size);
        ++puzzle.count;
        puzzle.present += size;
        if (fragment.is_last)
            puzzle.size = end;
        return true;
    }

    void give_up(Puzzle& puzzle) {
        space_.control.counters.drops[size_t(Drop::fragment)] += puzzle.ticks_left != 0;
        forget(puzzle);
    }

    void forget(Puzzle& puzzle) {
        while (puzzle.pieces)
            space_.arena.free(std::exchange(puzzle.pieces, puzzle.pieces->next));
        puzzle = {};
    }

    Namespace& space_;
    Puzzle puzzles_[8]{};
};

}  // namespace cairn::netsvc
