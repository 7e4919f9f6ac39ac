// What the tests of both kinds of disk controller use.
#pragma once

#include "test/host/virtio/rig.hpp"
#include <doctest/doctest.h>
#include <random>

namespace cairn::vmm::test {

inline bool same(Bytes left, Bytes right) {
    return left.size() == right.size() && std::memcmp(left.data(), right.data(), left.size()) == 0;
}

inline Data noise(u64 size, u64 seed) {
    std::mt19937_64 random(seed);
    Data data(size);
    for (u64 offset = 0; offset < size; offset += 8) {
        u64 word = random();
        std::memcpy(&data[offset], &word, std::min<u64>(8, size - offset));
    }
    return data;
}

inline Setup either_mode() {
    Setup setup;
    SUBCASE("bounce") {}
    SUBCASE("direct") {
        setup.is_direct = true;
    }
    return setup;
}

struct DiskRig : Rig {
    explicit DiskRig(const Setup& wanted) : Rig(wanted) {
        static const Data contents = noise(Setup{}.unit.size, 0);
        image = contents;
    }

    void fill(u64 address, Bytes bytes) {
        std::memcpy(at(address, bytes.size()).data(), bytes.data(), bytes.size());
    }

    Bytes sectors(u64 first, u64 size) { return Bytes(image).subspan(first * 512, size); }
};

}  // namespace cairn::vmm::test
