// A private copy of a list of buffers that a guest has given to a device.
#pragma once

#include "vmm/memory/guest_memory.hpp"
#include <algorithm>

namespace cairn::vmm {

struct Buffer {
    GuestPhysical address;
    u32 size;  ///< Never 0.
};

/// A position in a list. Whoever moves it sees to it that it does not pass the end.
struct BufferCursor {
    u32 index = 0, offset = 0;
};

/// The buffers form one run of bytes, however the driver has split it.
template <unsigned capacity>
struct BufferList {
    /// What is left of the cursor's buffer, up to `limit` bytes.
    Buffer piece_at(BufferCursor cursor, u64 limit) const {
        const Buffer& buffer = buffers[cursor.index];
        return {buffer.address + cursor.offset,
                u32(std::min<u64>(buffer.size - cursor.offset, limit))};
    }

    /// Moves the cursor over the piece that piece_at() gave.
    void pass(BufferCursor& cursor, Buffer piece) const {
        cursor.offset += piece.size;
        if (cursor.offset == buffers[cursor.index].size)
            cursor = {cursor.index + 1, 0};
    }

    /// Moves the cursor over `size` bytes, and calls `visit(Buffer)` for each piece of them.
    void walk(BufferCursor& cursor, u64 size, auto visit) const {
        while (size != 0) {
            Buffer piece = piece_at(cursor, size);
            visit(piece);
            pass(cursor, piece);
            size -= piece.size;
        }
    }

    void skip(BufferCursor& cursor, u64 size) const {
        walk(cursor, size, [](Buffer) {});
    }

    /// These are for buffers that lie in RAM, so they cannot fail.
    void read(const GuestMemory& memory, BufferCursor& cursor, std::span<u8> bytes) const {
        walk(cursor, bytes.size(), [&](Buffer piece) {
            (void)memory.read_bytes(piece.address, bytes.first(piece.size));
            bytes = bytes.subspan(piece.size);
        });
    }

    void write(GuestMemory& memory, BufferCursor& cursor, Bytes bytes) const {
        walk(cursor, bytes.size(), [&](Buffer piece) {
            (void)memory.write_bytes(piece.address, bytes.first(piece.size));
            bytes = bytes.subspan(piece.size);
        });
    }

    template <typename T>
    T read(const GuestMemory& memory, BufferCursor& cursor) const {
        if (Buffer piece = piece_at(cursor, sizeof(T)); piece.size == sizeof(T)) [[likely]] {
            pass(cursor, piece);
            return memory.read<T>(piece.address).value_or(T{});
        }
        T value{};
        read(memory, cursor, {reinterpret_cast<u8*>(&value), sizeof(T)});
        return value;
    }

    template <typename T>
        requires std::has_unique_object_representations_v<T> && (!std::convertible_to<T, Bytes>)
    void write(GuestMemory& memory, BufferCursor& cursor, const T& value) const {
        if (Buffer piece = piece_at(cursor, sizeof(T)); piece.size == sizeof(T)) [[likely]] {
            pass(cursor, piece);
            (void)memory.write(piece.address, value);
        } else {
            write(memory, cursor, Bytes{reinterpret_cast<const u8*>(&value), sizeof(T)});
        }
    }

    Buffer buffers[capacity];
};

}  // namespace cairn::vmm
