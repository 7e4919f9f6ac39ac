// A PolicyRig for programs that are given as root reads them.
#pragma once

#include "root/module_list.hpp"
#include "root/policy_text.hpp"
#include "test/host/policy/rig.hpp"

#include <doctest/doctest.h>
#include <memory>

namespace cairn::test {

/// The programs are /0, /1 and so on.
inline std::vector<Policy> policies_of(std::initializer_list<string> programs) {
    std::vector<Policy> policies;
    for (const string& keys : programs) {
        string line = "trusted guest=g program=/" + std::to_string(policies.size()) + " " + keys;
        root::Module room[2];
        root::ModuleList list(room);
        list.add(1, "");
        list.add(1, line);
        REQUIRE(!room[1].problem);
        root::write_policy(room[1], policies.emplace_back());
    }
    return policies;
}

struct Bench : PolicyRig {
    Bench(std::initializer_list<string> programs) : PolicyRig(policies_of(programs)) {}

    bool allows(const string& address, u16 port, u32 program = 0, cairn_kind kind = CAIRN_UDP) {
        bool is_allowed = gate.may_send(program, kind, at(address, port), now);
        pass(0);
        return is_allowed;
    }

    void ask(const string& name, u16 type = dns::a, u32 program = 0) {
        send(dns::message(7, dns::recursive, dns::question(name, type)), program);
    }

    /// Whether just one answer has come since the last call, and is this one.
    bool is_told(const string& name, u16 type, u16 code, const std::vector<string>& records = {}) {
        auto told = std::exchange(answers, {});
        return told.size() == 1 &&
               told[0].second ==
                   dns::message(7, dns::answered | code, dns::question(name, type), records);
    }

    static size_t lines_with(const string& text) {
        return size_t(std::ranges::count_if(lines, [&](auto& it) { return it.contains(text); }));
    }
};

}  // namespace cairn::test
