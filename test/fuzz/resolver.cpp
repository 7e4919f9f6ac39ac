// Any queries and answers: only the resolver's own questions go upstream, nothing of an answer but
// its addresses reaches the guest, and the log stays text.
#include "test/fuzz/fuzz.hpp"
#include "test/host/policy/rig.hpp"

namespace cairn::fuzz {
namespace {

using namespace test;
using namespace test::dns;

const string hosts[] = {"a.example", "b"};

std::vector<Policy> two_programs() {
    std::vector<Policy> all(2);
    for (const string& host : hosts) {
        Policy::Destination& rule = all[0].connect[all[0].connect_count++];
        rule.ports = Policy::Ports::all();
        host.copy(rule.host, host.size());
    }
    return all;
}

class Script : Choices, PolicyRig {
public:
    explicit Script(Bytes input) : Choices(input), PolicyRig(two_programs()) {}

    void play() {
        while (!is_over()) {
            switch (below(8)) {
            case 0: pass(below(20)); break;
            case 1:
            case 2:
            case 3: ask(); break;
            default: reply(); break;
            }
        }
        pass(15);
        require(slots.empty(), "queries end");
        for (const string& query : queries)
            check_query(query);
        for (const auto& [token, answer] : answers)
            check_answer(asked_.at(token), answer);
        for (const string& line : lines)
            require(std::ranges::all_of(line, [](char it) { return it >= ' ' && it <= '~'; }),
                    "the log is text");
    }

private:
    string spoil(string text) {
        for (u32 left = below(3) == 0 ? below(4) : 0; left != 0; --left)
            text[below(u32(text.size()))] = char(below(256));
        return below(8) == 0 ? text.substr(0, below(u32(text.size()))) + junk(300) : text;
    }

    string junk(u32 limit) { return characters(below(limit)); }
    string owner() { return below(2) ? same : below(4) ? name(hosts[below(2)]) : junk(70); }

    void ask() {
        asked_.push_back(spoil(message(1, 0, question(hosts[below(2)], below(2) ? a : aaaa))));
        size_t before = queries.size();
        u32 program = below(4) == 0;
        send(asked_.back(), program);
        require(program == 0 || queries.size() == before, "a program without names asks nothing");
    }

    void reply() {
        if (slots.empty())
            return;
        auto [slot, query] = *std::next(slots.begin(), below(u32(slots.size())));
        std::vector<string> records(below(12));
        for (string& it : records) {
            u16 type = one_of({a, aaaa, cname, txt});
            string data = type == cname ? owner() : characters(type == a ? 4 : 16);
            it = record(owner(), type, below(10), data);
        }
        u16 flags = one_of<u16>({0, 0, 0, truncated, bad_format, no_name});
        receive(spoil(message(word_at(query, 0), answered | flags, question_in(query), records)),
                slot);
        for (const char* own : {"127.0.0.1", "::1", "0.0.0.0", "::"})
            require(!gate.reaches(0, CAIRN_TCP, at(own, 1), now), "no name leads to the guest");
    }

    static void check_query(const string& query) {
        string asked = question_in(query), rest = query.substr(12 + asked.size());
        require(std::ranges::any_of(hosts,
                                    [&](const string& host) {
                                        return asked == question(host) ||
                                               asked == question(host, aaaa);
                                    }) &&
                    word_at(query, 2) == recursive &&
                    (rest.empty() || rest == record(name(""), 41, 0, "").replace(3, 2, word(1232))),
                "a query is for a listed name, and has nothing else");
    }

    static void check_answer(const string& query, const string& answer) {
        size_t end = 12;
        if (word_at(answer, 4) != 0) {
            while (answer.at(end) != 0)
                end += 1 + u8(answer[end]);
            end += 5;
        }
        require(answer.starts_with(query.substr(0, 2)) &&
                    answer.substr(12, end - 12) == query.substr(12, end - 12),
                "an answer has its query's number and question");
        size_t record_size = word_at(answer, end - 4) == a ? 16 : 28;
        require(answer.size() == end + word_at(answer, 6) * record_size && answer.size() <= 512,
                "an answer has only addresses");
    }

    std::vector<string> asked_;
};

const Target target("resolver", play<Script>, noise<500, 1000>);

}  // namespace
}  // namespace cairn::fuzz
