#include "lib/address_text.hpp"
#include "root/network_plan.hpp"
#include "root/policy_text.hpp"
#include "test/host/root/system.hpp"

namespace {

/// Modules 5 and 6 are a network and the guest "v", and the lines follow.
System trusting(const Lines& programs, const std::string& keys = "") {
    Lines lines = {"network name=outside", "guest kernel=k name=v " + keys};
    lines.insert(lines.end(), programs.begin(), programs.end());
    return System(lines);
}

std::string program(const std::string& keys, const std::string& path = "/p") {
    return "trusted guest=v program=" + path + " " + keys;
}

std::unique_ptr<Policy> policy_of(const std::string& line) {
    System system = trusting({line});
    REQUIRE(system.problems == "");
    auto policy = std::make_unique<Policy>();
    write_policy(system.last(), *policy);
    return policy;
}

std::string rules_for(const std::string& connect) {
    auto policy = policy_of(program("connect=" + connect));
    Text<1000> text;
    for (const Policy::Destination& rule : policy->destinations()) {
        if (rule.host[0])
            text.append("{}", rule.host);
        else
            text.append("{}/{}", text_of(rule.address), rule.prefix_length);
        text.append(" {}-{};", rule.ports.first, rule.ports.last);
    }
    return std::string(text.view());
}

std::string joined(unsigned count, const std::string& prefix) {
    std::string list = prefix + "1";
    for (unsigned number = 2; number <= count; ++number)
        list += "," + prefix + std::to_string(number);
    return list;
}

}  // namespace

TEST_CASE("each form of a rule becomes its destination and ports") {
    const std::string label(63, 'a');
    const std::string longest = label + "." + label + "." + label + "." + label.substr(2);
    const std::pair<std::string, std::string> cases[] = {
        {"10.0.2.2:8080,192.0.2.0/24:1-65535", "10.0.2.2/128 8080-8080;192.0.2.0/120 1-65535;"},
        {"0.0.0.0/0:*", "0.0.0.0/96 0-65535;"},
        {"%5b2001:DB8::/32%5d:%2a", "2001:db8::/32 0-65535;"},
        {"[::/0]:1,[::1]:1,[8000::/1]:1", "::/0 1-1;::1/128 1-1;8000::/1 1-1;"},
        {"[1:2:3:4:5:6:7:8]:1", "1:2:3:4:5:6:7:8/128 1-1;"},
        {"[1:0:0:4:0:0:0:8]:1,[1:2:3:4:5:6:7::]:1", "1:0:0:4::8/128 1-1;1:2:3:4:5:6:7:0/128 1-1;"},
        {"Example.COM.:443,_x.1-a:1", "example.com 443-443;_x.1-a 1-1;"},
        {longest + ":1", longest + " 1-1;"},
        {"LocalHost:6379", "127.0.0.1/128 6379-6379;::1/128 6379-6379;"},
    };
    for (const auto& [connect, rules] : cases)
        CHECK(rules_for(connect) == rules);

    auto policy = policy_of(program("listen=9000,8000-8099,*"));
    REQUIRE((policy->listen_count == 3 && policy->connect_count == 0));
    CHECK((policy->listen[1].first == 8000 && policy->listen[1].last == 8099));
    CHECK(policy->listen[2].contains(Policy::Ports::all()));
}

TEST_CASE("a program's name in the log is the end of its path, as text") {
    CHECK(std::string(policy_of(program("", "/a%0a%1b"))->program) == "/a%0a%1b");
    std::string path = "/" + std::string(200, 'x') + "/curl";
    CHECK(std::string(policy_of(program("", path))->program) == path.substr(path.size() - 63));
}

TEST_CASE("a broken rule is named with its cause and fix, and keeps its guest from starting") {
    const std::pair<std::string, const char*> cases[] = {
        {"connect=10.0.0.1", "\"10.0.0.1\" has no port; "},
        {"connect=[::1]", "has no port; "},
        {"connect=a:1,,b:1", "connect \"\" has no port; "},
        {"connect=a:0", "has no possible port; "},
        {"connect=a:65536", "has no possible port; "},
        {"connect=a:080", "has no possible port; "},
        {"connect=a:1-", "has no possible port; "},
        {"connect=a:https", "has no possible port; "},
        {"connect=a:9-1", "runs backwards; write 1-9"},
        {"connect=https://a/", "is a URL; "},
        {"connect=192.0.2.5/24:1", "write 192.0.2.0/24 for the network, or 192.0.2.5 for one host"},
        {"connect=[2001:db8::1/32]:1", "write 2001:db8::/32 for the network"},
        {"connect=10.0.0.0/33:1", "from /0 to /32"},
        {"connect=10.0.0.0/:1", "from /0 to /32"},
        {"connect=[::/129]:1", "from /0 to /128"},
        {"connect=0.0.0.0:1", "write 0.0.0.0/0 for all"},
        {"connect=[::]:1", "write ::/0 for all"},
        {"connect=:1", "has no IPv4 address; "},
        {"connect=10.1:1", "has no IPv4 address; "},
        {"connect=10.0.0.010:1", "has no IPv4 address; "},
        {"connect=2001:db8::1:443", "put IPv6 in brackets"},
        {"connect=[2001:db8::]/32:443", "put IPv6 in brackets"},
        {"connect=[]:1", "has no IPv6 address"},
        {"connect=[1::2::3]:1", "has no IPv6 address"},
        {"connect=[1:::3]:1", "has no IPv6 address"},
        {"connect=[1::3:]:1", "has no IPv6 address"},
        {"connect=[1:2:3:4:5:6:7]:1", "has no IPv6 address"},
        {"connect=[1:2:3:4::5:6:7:8]:1", "has no IPv6 address"},
        {"connect=[12345::]:1", "has no IPv6 address"},
        {"connect=[fe80::1%25eth0]:1", "has no IPv6 address"},
        {"connect=[::ffff:a00:1]:1", "IPv4 without brackets"},
        {"connect=*.example.com:1", "has a wildcard"},
        {"connect=*:443", "write 0.0.0.0/0"},
        {"connect=a..b:1", "has no possible host name; "},
        {"connect=a..:1", "has no possible host name; "},
        {"connect=1O.0.0.1:1", "has no possible host name; "},
        {"connect=a%00%0a:1", "\"a%00%0a:1\" has no possible host name; "},
        {"connect=" + std::string(64, 'a') + ":1", "has no possible host name; "},
        {"connect=" + joined(65, "a:"), "has 65 entries; use at most 64"},
        {"connect=" + joined(33, "localhost:"), "has 66 entries; use at most 64"},
        {"listen=0", "listen \"0\" has no possible port; "},
        {"listen=1.2.3.4:80", "has no possible port; "},
        {"listen=" + joined(17, ""), "has 17 entries; use at most 16"},
        {"conect=a:1", "the keys are: guest, program, connect, listen"},
    };
    for (const auto& entry : cases) {
        std::string problems = trusting({program(entry.first), program("", "/good")}).problems;
        INFO(entry.first, " gave ", problems);
        CHECK(problems.starts_with(
            "6||guest \"v\": its trusted program \"/p\" is refused; mend that\n7|" +
            entry.first.substr(0, entry.first.find('=')) + "|program \"/p\": "));
        CHECK(problems.contains(entry.second));
        CHECK(std::ranges::count(problems, '\n') == 2);
    }
}

TEST_CASE("a guest with trusted programs has a NAT network, and no other way out") {
    auto problems = [](const std::string& keys) {
        return trusting({program(""), "network name=back mode=internal", "network name=bad mtu=1",
                         "blksvc"},
                        keys)
            .problems;
    };
    CHECK(problems("disk0.partition=a sockets=16").starts_with("9|mtu|"));
    CHECK(problems("nic0.network=back").starts_with("6|nic0|guest \"v\": a NIC would give all"));
    CHECK(problems("disk0.partition=a disk0.dma=direct").starts_with("6|disk0.dma|"));
    CHECK(problems("pci=00:10.0").starts_with("6|pci|guest \"v\": an assigned device could"));
    CHECK(problems("network=x").starts_with("6|network|guest \"v\": there is no network \"x\""));
    CHECK(problems("network=back").contains("name one with mode \"nat\""));
    CHECK(problems("network=bad").contains("network \"bad\" is refused; "));
    CHECK(problems("sockets=15").contains("from 16 to 16384"));
    CHECK(problems("sockets=16385").contains("from 16 to 16384"));
    CHECK(System({"guest kernel=k name=v", program("")}).problems.contains("need a NAT network"));
    CHECK(trusting({}, "sockets=64").problems.starts_with("6|sockets|guest \"v\": sockets has no"));
    CHECK(trusting({}, "network=outside").problems.starts_with("6|network|"));
    CHECK(trusting({"trusted guest=w program=/p"}).problems.starts_with("7|guest|"));
    CHECK(trusting({"trusted guest=v"}).problems.contains("7|program|program is missing"));
    CHECK(trusting({program(""), program("")}).problems.contains("8|program|"));
}

TEST_CASE("a list is a bounded number of whole entries") {
    auto is_taken = [](u64 size) {
        Module room[5];
        ModuleList list(room);
        for (const char* line : {"", "file name=k", "network name=n", "guest name=v kernel=k"})
            list.add(1, line);
        list.add(size, "trusted guest=v program=/p");
        list.finish();
        return !list.modules()[3].problem;
    };
    CHECK((is_taken(256) && is_taken(MiB)));
    CHECK((!is_taken(0) && !is_taken(257) && !is_taken(MiB + 256)));
}

TEST_CASE("a guest's limits refuse the first program that is too many") {
    auto problems = [](unsigned count, const std::string& keys) {
        Lines lines;
        for (unsigned number = 0; number < count; ++number)
            lines.push_back(program(keys, "/" + std::to_string(number)));
        return trusting(lines).problems;
    };
    CHECK(problems(32, "connect=" + joined(4, "a:")) == "");
    CHECK(problems(33, "").contains("too many programs; trust at most 32"));
    CHECK(problems(3, "connect=" + joined(43, "a:")).contains("9|connect|"));
    CHECK(problems(3, "connect=" + joined(64, "10.0.0.1:")) == "");
}

TEST_CASE("each service is told of the guests whose sockets it has") {
    System system({program(""), "network name=back mode=internal", "network name=first",
                   "network name=other service=two uplink=e1000/1", "guest kernel=k name=v",
                   "guest kernel=k name=w network=other sockets=16", "trusted guest=w program=/p",
                   program("", "/q")});
    REQUIRE(system.problems == "");
    auto first = std::make_unique<NetStart>(), second = std::make_unique<NetStart>();
    plan_service(system.list->modules(), "netsvc", *first);
    plan_service(system.list->modules(), "netsvc/two", *second);
    REQUIRE((first->socket_client_count == 1 && second->socket_client_count == 1));
    const auto &v = first->socket_clients[0], &w = second->socket_clients[0];
    CHECK((v.guest.view() == "v" && v.network == 1 && v.sockets == 2048 && v.program_count == 2));
    CHECK((w.guest.view() == "w" && w.network == 0 && w.sockets == 16 && w.program_count == 1));
}
