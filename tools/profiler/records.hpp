// The counts, as a tree of records in a file that tools/cairn/recording.py reads. The file is
// mapped and only grows, so it can be read at any time, and however QEMU ends.
#pragma once

#include <atomic>
#include <cairn/component.hpp>
#include <span>
#include <unordered_map>

namespace cairn::profiler {

enum class Kind : u32 {
    top,          ///< The first record. `key` says how many there are; `count` what found no room.
    outside,      ///< Code that is neither Cairn's nor a guest's.
    space,        ///< An address space, with the first bytes of its start information as `name`.
    program,      ///< Below `top` or a space. `key` is the fingerprint of its first page.
    call,         ///< Below a program or a call. `key` is the address of the CALL.
    instruction,  ///< Likewise. `key` is its address.
    guest,        ///< Below its VMM's space.
    interrupts,   ///< Below a guest: those that it has taken.
    reason,       ///< Below a guest. `key` is AMD-V's exit code; `count` is of its children.
    exit,         ///< Below a reason. `key` is the port, MSR, address or leaf; bit 63: a write.
};

struct Record {
    Kind kind;
    u32 parent;
    u64 key;
    u64 count;   ///< Of instructions, exits or interrupts.
    u64 second;  ///< How many of the instructions repeat a string instruction; what the exits cost.
    Name name;
};
static_assert(sizeof(Record) == 64);

/// FNV-1a, a word at a time.
inline u64 fingerprint(std::span<const u64> words) {
    u64 hash = 0xcbf2'9ce4'8422'2325;
    for (u64 word : words)
        hash = (hash ^ word) * 0x100'0000'01b3;
    return hash;
}

class Records {
public:
    /// Goes on after those of an earlier boot.
    explicit Records(std::span<Record> file) : file_(file) {
        top().key = std::max<u64>(top().key, 1);
    }

    Record& top() const { return file_[0]; }
    Record& parent(const Record& record) const { return file_[record.parent]; }

    Record* find(const Record& parent, Kind kind, u64 key) const {
        auto found = known_.find(key_of(parent, kind, key));
        return found == known_.end() ? nullptr : found->second;
    }

    /// Makes it if need be. Gives the top if the file is full.
    Record& child(const Record& parent, Kind kind, u64 key = 0, const Name& name = {}) {
        if (Record* known = find(parent, kind, key))
            return *known;
        u64 number = top().key;
        if (number >= file_.size())
            return top();
        file_[number] = {.kind = kind, .parent = number_of(parent), .key = key, .name = name};
        std::atomic_ref(top().key).store(number + 1, std::memory_order_release);
        return *(known_[key_of(parent, kind, key)] = &file_[number]);
    }

private:
    using Key = std::array<u64, 2>;

    struct Hash {
        size_t operator()(const Key& key) const { return fingerprint(key); }
    };

    u32 number_of(const Record& record) const { return u32(&record - file_.data()); }

    Key key_of(const Record& parent, Kind kind, u64 key) const {
        return {u64{number_of(parent)} << 32 | std::to_underlying(kind), key};
    }

    std::span<Record> file_;
    std::unordered_map<Key, Record*, Hash> known_;
};

}  // namespace cairn::profiler
