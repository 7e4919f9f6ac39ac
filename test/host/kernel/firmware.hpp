// DMAR and IVRS tables, put together by the specifications' layouts.
#pragma once

#include <cairn/abi.hpp>
#include <vector>

namespace cairn::kernel::test {

struct Blob : std::vector<u8> {
    /// Appends numbers, each as wide as its type, and other blobs.
    explicit Blob(const auto&... parts) { (append(parts), ...); }

    void append(const Blob& other) { insert(end(), other.begin(), other.end()); }
    void append(std::integral auto value) {
        for (size_t index = 0; index < sizeof(value); ++index)
            push_back(u8(u64(value) >> 8 * index));
    }

    /// Both tables' structures have their length in bytes 2 and 3.
    Blob with_length() const {
        Blob copy = *this;
        copy[2] = u8(size());
        copy[3] = u8(size() >> 8);
        return copy;
    }
};

inline Blob table(u8 flags, const auto&... structures) {
    Blob header;
    header.resize(48);
    header[37] = flags;
    return Blob(header, structures...);
}

namespace dmar {

constexpr u8 remaps = 1, shuns_x2apic = 2, takes_the_rest = 1, endpoint = 1, bridge = 2,
             io_apic = 3;

/// Each step of the path is a device and function on the bus that the one before leads to.
inline Blob scope(u8 type, u8 bus, std::initializer_list<u8> path, u8 id = 0) {
    Blob blob(type, u8(6 + 2 * path.size()), u16{0}, id, bus);
    for (u8 step : path)
        blob.append(Blob(u8(step >> 3), u8(step & 7)));
    return blob;
}

inline Blob unit(u64 base, u8 flags, u16 segment, const auto&... scopes) {
    return Blob(u32{0}, flags, u8{0}, segment, base, scopes...).with_length();
}

inline Blob region(u64 base, u64 size, const auto&... scopes) {
    return Blob(u32{1}, u32{0}, base, base + size - 1, scopes...).with_length();
}

}  // namespace dmar

namespace ivrs {

constexpr u8 all = 1, one = 2, start = 3, end = 4, alias_start = 0x43;
constexpr u16 own_function = 2;

inline Blob entry(u8 type, u16 device, u8 settings = 0) {
    return Blob(type, device, settings);
}

inline Blob aliases(u16 first, u16 last, u16 alias) {
    return Blob(entry(alias_start, first), u8{0}, alias, u8{0}, entry(end, last));
}

inline Blob io_apic(u8 id, u16 requester) {
    return Blob(entry(0x48, 0), id, requester, u8{1});
}

inline Blob unit(u8 type, u64 base, u16 segment, const auto&... entries) {
    Blob features = type == 0x10 ? Blob() : Blob(u64{0}, u64{0});
    return Blob(u32{type}, own_function, u16{0x40}, base, segment, u16{0}, u32{0}, features,
                entries...)
        .with_length();
}

inline Blob region(u8 type, u8 flags, u16 first, u16 last, u64 base, u64 size) {
    return Blob(type, flags, u16{0}, first, last, u64{0}, base, size).with_length();
}

}  // namespace ivrs

inline Blob example_dmar() {
    using namespace dmar;
    return table(remaps,
                 unit(0x1000, 0, 0, scope(endpoint, 0, {0x10}), scope(bridge, 0, {0xe0, 0x08}),
                      scope(bridge, 0, {0xe8}), scope(endpoint, 0, {0xe8, 0})),
                 unit(0x2000, takes_the_rest, 0, scope(io_apic, 0xf0, {0xf8}, 7)),
                 unit(0x3000, takes_the_rest, 1), Blob(u32{9}, u64{0}).with_length(),
                 region(0x7000, 0x2000, scope(endpoint, 0, {0xe0, 0x03})),
                 region(0, 0, scope(endpoint, 0, {0x10})));
}

inline Blob example_ivrs() {
    using namespace ivrs;
    Blob named(entry(0xf0, 0xa5), u64{0}, u64{0}, u8{2}, u8{3}, u8{'u'}, u8{'i'}, u8{'d'});
    return table(0, unit(0x10, 0x4000, 0, entry(all, 0)), unit(0x11, 0x4000, 0, entry(all, 0)),
                 unit(0x40, 0x4000, 0, entry(0, 0), entry(start, 0x100), entry(end, 0x5ff),
                      aliases(0x300, 0x3ff, 0xa4), named, io_apic(7, 0xa0)),
                 unit(0x40, 0x8000, 1, entry(one, 0x10)),
                 region(0x22, 3, 0x100, 0x1ff, 0x7000, 0x1800),
                 region(0x20, 8, 0, 0, 0x9000, 0x1000), region(0x21, 1, 0x100, 0, 0xa000, 0x1000));
}

}  // namespace cairn::kernel::test
