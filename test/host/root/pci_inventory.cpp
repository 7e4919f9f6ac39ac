// Isolation groups on made-up machines, and who gets which function.
#include "root/pci_inventory.hpp"

#include "test/host/root/pci_model.hpp"
#include "test/host/root/system.hpp"

namespace {

using enum PortType;

const Owner web{Owner::Kind::guest, "web", 3}, db{Owner::Kind::guest, "db", 4},
    native{Owner::Kind::driver, "nvme", 5}, second{Owner::Kind::driver, "nvme/1", 6},
    vm{Owner::Kind::driver_vm, "sas", 7};

/// What the kernel says of some devices. The others go by their own names.
std::map<Device, std::optional<DeviceSource>> sources;

struct Machine : Model {
    Machine() { sources.clear(); }

    Inventory& survey() {
        entries.clear();
        for_each_function(*this, [&](const auto& function) { entries.push_back({function}); });
        return inventory.emplace(*this, facts, entries);
    }

    Entry& entry(Device device) { return *std::ranges::find(entries, device, &Entry::device); }

    /// Those with several members.
    std::string groups() {
        std::map<u16, std::string> members;
        for (const Entry& each : survey().all())
            members[each.group] += std::string(pci_name(each.device)) + " ";
        std::string text;
        for (auto& [group, names] : members)
            text += group && names.size() > 8 ? "[ " + names + "]" : "";
        return text;
    }

    std::string refusal(const Owner& owner, Device device, bool allows_no_iommu = false) {
        entry(device).owner = &owner;
        auto outcome = inventory->check(entry(device), allows_no_iommu);
        if (outcome)
            outcome = inventory->claim(entry(device), measure_bars(*this, device));
        return outcome ? "" : std::string(outcome.error());
    }

    Inventory::Machine facts{true, true, true, [](Device device) {
                                 return sources.contains(device) ? sources[device]
                                                                 : DeviceSource{device, 0};
                             }};
    std::vector<Entry> entries;
    std::optional<Inventory> inventory;
};

}  // namespace

TEST_CASE_FIXTURE(Machine, "a device's functions are one group unless each has ACS that works") {
    for (Device device : {0x10, 0x11, 0x18, 0x19, 0x20, 0x21, 0x28, 0x29})
        plug(device, endpoint, device != 0x19 && device < 0x28);
    functions[0x20].writable[0x144 / 4] = 0;
    functions[0x28].value[0] = functions[0x29].value[0] = 0x10fb'8086;
    CHECK(groups() == "[ 00:03.0 00:03.1 ][ 00:04.0 00:04.1 ]");
    CHECK(read16(0x11, 0x146) == 0x1d);

    plug(nvme | 8);  // With ARI, this is function 8.
    CHECK(groups().ends_with("[ 01:00.0 01:01.0 ]"));
}

TEST_CASE("a port without ACS joins all that is below it and its neighbours") {
    auto groups = [](Device without) {
        Machine machine;
        auto plug = [&](Device device, PortType type, u8 secondary) {
            machine.plug(device, type, device != without && type != upstream, secondary);
        };
        plug(0x10, PortType::root, 2);
        plug(0x11, PortType::root, 6);
        plug(0x200, upstream, 3);
        plug(0x300, downstream, 4);
        plug(0x308, downstream, 5);
        for (Device device : {0x400, 0x500, 0x600})
            machine.plug(device);
        return machine.groups();
    };
    CHECK(groups(0) == "");
    CHECK(groups(0x308) == "[ 04:00.0 05:00.0 ]");
    CHECK(groups(0x11) == "[ 04:00.0 05:00.0 06:00.0 ]");
}

TEST_CASE_FIXTURE(Machine, "a host bridge without ACS does not join the root ports beside it") {
    plug(0x10, conventional);
    functions[0x10].value[2] = 0x0600'0000;
    plug(0x11, PortType::root, true, 2);
    plug(0x12, PortType::root, true, 3);
    plug(0x200);
    plug(0x300);
    CHECK(groups() == "");
    CHECK(inventory->obstacle(entry(0x10)) == Obstacle::chipset);
}

TEST_CASE_FIXTURE(Machine, "the topmost conventional bridge names all that is below it") {
    plug(0x10, to_conventional, false, 2);
    plug(0x208, conventional, false, 3);
    plug(0x18, conventional, false, 4);
    for (Device device : {0x210, 0x308, 0x408})
        plug(device, conventional);
    CHECK(groups() == "[ 02:02.0 03:01.0 ]");
    CHECK((entry(0x308).requester == 0x200 && entry(0x408).requester == 0x18));
    CHECK(refusal(native, 0x210, true).contains("from 03:01.0: they share a requester ID"));
    CHECK(refusal(second, 0x408) == "");
}

TEST_CASE_FIXTURE(Machine,
                  "a requester ID, a reserved region or a page joins them, also by proxy") {
    for (Device device : {0x10, 0x18, 0x20, 0x28, 0x30})
        plug(device);
    sources = {{0x10, {{0x28, 0}}}, {0x28, {{0x28, 4}}}, {0x20, {{0x20, 6}}}};
    for (Device device : {0x18, 0x20, 0x30}) {
        functions[device].value[4] = device == 0x30 ? 0xf000'1000 : 0xf000'0000 + device * 0x20;
        functions[device].writable[4] = ~0xffU;
    }
    CHECK(groups() == "[ 00:02.0 00:03.0 00:04.0 00:05.0 ]");
    CHECK(refusal(web, 0x18).contains("from 00:02.0: they have a neighbour in common; give the"));
    entry(0x10).owner = &web;
    CHECK(refusal(web, 0x18).contains("from 00:04.0: their registers share a page"));
    CHECK(refusal(web, 0x20).contains("from 00:05.0: they share memory that the firmware"));
    for (Device device : {0x28, 0x20, 0x18, 0x10})
        CHECK(refusal(web, device) == "");
}

TEST_CASE_FIXTURE(Machine, "drivers leave the rest of a group idle, but for other native drivers") {
    for (Device device : {0x10, 0x11, 0x12})
        plug(device);
    survey();
    CHECK(refusal(native, 0x10) == "");
    CHECK(refusal(web, 0x12, true).contains("from 00:02.0 (nvme): there is no ACS"));
    CHECK(refusal(vm, 0x11, true).ends_with("between them; try another slot"));
    CHECK(refusal(second, 0x11) == "");
    CHECK(inventory->other_user(entry(0x11)) == &entry(0x10));

    survey();
    CHECK(refusal(vm, 0x10) == "");
    CHECK(refusal(native, 0x11, true).contains("from 00:02.0 (sas)"));
}

TEST_CASE_FIXTURE(Machine, "what the machine lacks keeps a function from VMs") {
    plug(0x10);
    auto reason = [&](Device device) {
        Obstacle obstacle = survey().obstacle(entry(device));
        CHECK(refusal(vm, device, true).starts_with(describe(obstacle)));
        return obstacle;
    };
    CHECK((reason(0x10) == Obstacle::none && reason(nvme) == Obstacle::only_pin));
    facts.has_ecam = false;
    CHECK(reason(0x10) == Obstacle::no_ecam);
    sources[0x10].reset();
    CHECK(reason(0x10) == Obstacle::not_covered);
    CHECK(refusal(native, 0x10, true).starts_with("no IOMMU covers it"));
    facts.remaps_interrupts = false;
    CHECK(reason(0x10) == Obstacle::no_remapping);
    facts.has_iommu = false;
    CHECK(reason(0x10) == Obstacle::no_iommu);
    CHECK(refusal(native, 0x10).ends_with("allow_no_iommu = true"));
    CHECK(refusal(native, 0x10, true) == "");
}

TEST_CASE("a function's BARs must be placed, forwarded to it and its own") {
    auto refusal = [](auto change) {
        Machine machine;
        change(machine.functions[nvme].value, machine);
        machine.survey();
        std::string text = machine.refusal(native, nvme, true);
        CHECK(machine.read16(port, header::command) ==
              (text.empty() ? command::memory | command::bus_master : 0));
        return text;
    };
    CHECK(refusal([](u32*, Model&) {}) == "");
    CHECK(refusal([](u32* words, Model&) {
              words[4] += 1 * MiB;
          }).contains("outside the windows of the bridge 00:01.0"));
    CHECK(refusal([](u32* words, Model&) {
              words[4] = 4, words[5] = 0;
          }).contains("BAR 0 has no address"));
    CHECK(refusal([](u32*, Model& model) {
              model.add(0x10).value[4] = 0x8000'7f04;
              model.functions[0x10].value[5] = 0x38;
          }).contains("share a page with those of 00:02.0"));
}

TEST_CASE_FIXTURE(Machine, "a bus may be reset only by the owner of all that is on it") {
    plug(0x10);
    plug(nvme | 8);
    survey();
    entry(nvme).owner = entry(0x10).owner = &web;
    entry(nvme | 8).owner = &db;
    CHECK((!inventory->private_bridge(entry(nvme)) && !inventory->private_bridge(entry(0x10))));
    entry(nvme | 8).owner = &web;
    CHECK(inventory->private_bridge(entry(nvme)) == port);
}

TEST_CASE_FIXTURE(Machine, "a guest names one function that is free, by its address or its ID") {
    auto found = [&](Module::Function wanted) {
        auto outcome = inventory->find_free(wanted);
        return std::string(outcome ? pci_name((*outcome)->device).view() : outcome.error().view());
    };
    for (Device device = 0x10; device < 0x20; ++device)
        plug(device);
    functions[nvme].value[0] = 0x10fb'8086;
    survey();
    CHECK((found({nvme}) == "01:00.0" && found({{}, 0x8086'10fb}) == "01:00.0"));
    CHECK(found({0x1'0100}).starts_with("device 0001:01:00.0: this machine has none"));
    CHECK(found({{}, 0x1b36'0010}).contains("has 17; name one by its address: 00:01.0 00:02.0"));
    CHECK(found({{}, 0x1b36'0010}).ends_with("00:02.6 ..."));
    entry(nvme).owner = &web;
    CHECK(found({{}, 0x8086'10fb}).contains("01:00.0: it is given to guest web already"));
}

TEST_CASE("a guest cannot have RAM where its function has a reserved region") {
    const PhysicalRange regions[] = {
        {1 * GiB, MiB}, {guest_hole, MiB}, {guest_high_ram + MiB, MiB}};
    auto refusal = [&](u64 used, u64 ram_size) {
        Entry entry{{nvme}};
        entry.regions = used;
        auto outcome = check_regions(entry, regions, ram_size);
        return outcome ? "" : std::string(outcome.error());
    };
    CHECK((refusal(0b111, 1 * GiB) == "" && refusal(0b110, guest_hole + MiB) == ""));
    CHECK(refusal(0b111, 1 * GiB + MiB)
              .contains("01:00.0: the firmware has reserved memory at 0x40000000"));
    CHECK(refusal(0b110, guest_hole + 2 * MiB).contains("at 0x100100000"));
}

TEST_CASE("a driver that names an address comes before one with an ID, and that before a class") {
    System system({"blksvc", "driver name=class class=0x010802 serves=block",
                   "driver name=id id=1b36:0010 serves=block",
                   "driver name=later id=1b36:0010 serves=block",
                   "driver name=address pci=01:00.0 serves=block"});
    REQUIRE(system.problems == "");
    auto driver = [&](const Function& function) {
        const Module* module = driver_for(function, system.list->modules());
        return module ? module->name.view() : "";
    };
    CHECK(driver({nvme, 0x1b36, 0x0010, 0x010802}) == "address");
    CHECK(driver({0x10, 0x1b36, 0x0010, 0x010802}) == "id");
    CHECK(driver({0x10, 0x1b36, 0x0011, 0x010802}) == "class");
    CHECK(driver({0x10, 0x1b36, 0x0011, 0}) == "");
    CHECK(driver({nvme, 0x1b36, 0x0010, 0x010802, 1}) == "");
}

TEST_CASE_FIXTURE(Machine, "nobody gets a function that the console writes to") {
    constexpr Device first = 0x10, other = 0x18, uart = 0x20;
    for (auto [device, bar] :
         {std::pair(first, 0xc000'0000), {other, 0xd000'0000}, {uart, 0xe001}}) {
        plug(device);
        functions[device].value[header::revision / 4] = device == uart ? 0x0700'0200 : 0x0300'0000;
        functions[device].value[header::bars / 4] = bar;
        functions[device].value[header::command / 4] |= device == first ? command::memory : 0;
    }
    auto is_console = [&](Device device) {
        survey();
        entry(device).owner = &web;
        auto outcome = inventory->check(entry(device), false);
        return !outcome && outcome.error().view().contains("console");
    };
    CHECK((!is_console(first) && !is_console(uart)));
    facts.uart.address = 0xe000;
    facts.screen.address = 0xb8000;
    CHECK((is_console(first) && !is_console(other) && is_console(uart)));
    facts.screen = {.address = 0xd010'0000, .pixel_size = 4};
    CHECK((!is_console(first) && is_console(other)));
    facts.screen.address = 0xe000'0000;
    facts.uart.address = 0xc000'0100;
    CHECK((is_console(first) && !is_console(other) && !is_console(uart)));
}
