#include "test/host/root/system.hpp"

namespace {

std::string command_line(const std::string& encoded) {
    System system({"guest name=g kernel=k -- " + encoded});
    REQUIRE(system.problems == "");
    char buffer[max_command_line];
    return std::string(*decode_command_line(Words(system.last().command_line), buffer));
}

}  // namespace

TEST_CASE("a good list gives its values, in any order of lines and keys") {
    System system({"guest memory=2g initrd=caf%C3%a9%20x cpus=1 kernel=k name=web",
                   "/boot/image file \"name=caf\xc3\xa9 x\"", "console attach=web",
                   "\tserial   irq=3\r", "file name=k"},
                  {"/cairn/root root audit=true"});
    CHECK(system.problems == "");
    auto modules = system.list->modules();
    CHECK(modules[0].audits);
    CHECK(modules[1].memory == 2 * GiB);
    CHECK((modules[1].kernel == 5 && modules[1].initrd == 2));
    CHECK(system.list->find(Role::serial) == 4);
    CHECK(modules[4].irq == 3);
    CHECK(System({}).last().memory == 256 * MiB);
}

TEST_CASE("a component takes a guest's keys for time and memory, and can be the whole system") {
    System system({"component name=c priority=3 restart=never -- a b"},
                  {"", "serial", "console attach=c"});
    CHECK(system.problems == "");
    CHECK((system.last().memory == 2 * MiB && system.last().priority == 3));
    CHECK(system.last().restart == Restart::never);
}

TEST_CASE("a broken line is named with its key, cause and fix, and harms no other") {
    const std::string guest = "guest name=g kernel=k ";
    const std::pair<std::string, const char*> cases[] = {
        {"", "5||the role is missing; start the line"},
        {"gest name=g", "5||unknown role \"gest\"; "},
        {"guest memroy=1G name=g",
         "5|memroy|guest \"g\": unknown key \"memroy\"; the keys are: "
         "name, kernel, initrd, memory, cpus, host_cpus, priority, "
         "budget, period, restart, stop_timeout, manage, boot, pci, diskN."},
        {guest + "memory=256", "5|memory|guest \"g\": memory \"256\" has no unit; write \"256M\""},
        {"component name=c manage=true",
         "5|manage|component \"c\": unknown key \"manage\"; the keys are: name, memory, "
         "host_cpus, priority, budget, period, restart, stop_timeout\n"},
        {"component memory=4M", "5|name|name is missing"},
        {"component name=good", "module 4 already has this name"},
        {"component name=root", "belongs to a part of the system"},
        {"component name=nvme", "belongs to a part of the system"},
        {"component name=vmm", "belongs to a part of the system"},
        {"component name=c host_cpus=0,1", "a component has one thread"},
        {guest + "memory=0.5G", "is no size; "},
        {guest + "memory=M", "is no size; "},
        {guest + "memory=99999999999999999999G", "is no size; "},
        {guest + "memory=4294967295G", "is out of range; "},
        {guest + "memory=0M", "is out of range; "},
        {guest + "memory=5000K", "write \"5M\""},
        {guest + "memory=", "memory is empty; "},
        {guest + "cpus=0", "from 1 to 64"},
        {guest + "cpus=65", "5|cpus|"},
        {guest + "host_cpus=0,1",
         "5|host_cpus|guest \"g\": host_cpus names 2 CPUs, but cpus is 1; "},
        {guest + "cpus=2 host_cpus=0,", "is no list of CPUs; "},
        {guest + "host_cpus=1024", "is no list of CPUs; "},
        {guest + "priority=32", "from 1 to 31"},
        {guest + "priority=0", "5|priority|"},
        {guest + "budget=0", "5|budget|"},
        {guest + "budget=101%25", "5|budget|"},
        {guest + "period=100", "with \"ms\" or \"s\""},
        {guest + "period=11s", "to \"10s\""},
        {guest + "stop_timeout=4294968s", "5|stop_timeout|"},
        {guest + "restart=yes", "is no policy; "},
        {guest + "disk0.partition=p", "5|disk0|guest \"g\": it has disks, but there is no blksvc"},
        {guest + "disk1.partition=p", "disk 0 is neither a partition nor an image; "},
        {guest + "disk8.partition=p", "use at most 8"},
        {guest + "diskN.partition=p", "unknown key"},
        {guest + "disk0.partition=p disk0.image=k", "is both a partition and an image; "},
        {guest + "disk0.image=k disk0.dma=direct", "5|disk0.dma|"},
        {guest + "disk0.image=absent", "5|disk0.image|"},
        {guest + "disk0.dma=fast", "is no mode; "},
        {guest + "disk0.iops=0", "is no limit; "},
        {guest + "disk0.bandwidth=100", "has no unit; "},
        {guest + "disk0.partition=" + std::string(112, 'p'), "is too long; "},
        {guest + "disk0.bus=ide", "5|disk0.bus|guest \"g\": disk0.bus \"ide\" is no controller; "},
        {guest + "boot=cd", "5|boot|guest \"g\": boot \"cd\" is not possible; "},
        {guest + "boot=disk", "5|kernel|guest \"g\": with boot \"disk\", its own boot loader"},
        {"guest name=g boot=disk initrd=k", "5|initrd|"},
        {"guest name=g boot=disk -- quiet", "5|--|"},
        {"guest name=g boot=disk", "5|boot|guest \"g\": boot is \"disk\", but it has no disks; "},
        {"guest name=g boot=disk pci=00:04.0", "the BIOS drives no assigned device; "},
        {guest + "pci=00:20.0", "5|pci|guest \"g\": pci \"00:20.0\" names no device; "},
        {guest + "pci=00:1f.8", "names no device"},
        {guest + "pci=0:10.0", "names no device"},
        {guest + "pci=00:10", "names no device"},
        {guest + "pci=00:1g.0", "names no device"},
        {guest + "pci=00:10.0,", "pci \"\" names no device"},
        {guest + "pci=0000:0010", "names no device"},
        {guest + "pci=ffff:ffff", "names no device"},
        {guest + "pci=00:1a.0,0000:00:1A.0", "pci names 00:1a.0 twice; "},
        {guest + "pci=8086:10fb,8086:10fb", "pci names 8086:10fb twice; "},
        {guest + "pci=01:00.0,01:00.1,01:00.2,01:00.3,01:00.4,01:00.5,01:00.6,01:00.7,02:00.0",
         "too many devices; use at most 8"},
        {"driver name=d", "5|class|driver \"d\": it needs either class="},
        {"driver name=d class=1 pci=00:04.0", "5|class|"},
        {"driver name=d id=123:45678", "is no PCI ID; "},
        {"driver name=d id=00:04.0", "is no PCI ID; "},
        {"driver name=d class=1 memory=256M", "5|memory|driver \"d\": memory is for a driver VM; "},
        {"driver name=d class=1 -- quiet", "5|--|"},
        {"driver name=d class=1 kernel=k", "5|serves|"},
        {"driver name=d class=1 serves=net kernel=absent", "5|kernel|"},
        {"driver name=d class=1 serves=block kernel=k", "it serves disks, but no guest has one; "},
        {"driver name=nvme class=1 serves=net kernel=k", "belongs to a part of the system"},
        {"driver name=good class=1", "module 4 already has this name"},
        {"guest kernel=k name=nvme", "belongs to a part of the system"},
        {"blksvc x=1", "this role has none"},
        {guest + "manage=1", "write true or false"},
        {guest + "kernel=k", "kernel is given twice; "},
        {guest + "quiet", "\"--\" before the command line"},
        {guest + "initrd=i", "5|initrd|guest \"g\": initrd \"i\" names no file; add"},
        {guest + "initrd=a%2", "write %25"},
        {guest + "\"initrd=a", "not closed"},
        {guest + "-- 100%", "5|--|guest \"g\": the command line has a %"},
        {guest + "-- a%00b", "zero byte"},
        {guest + "-- " + std::string(4096, 'x'), "shorten it to 4095 bytes"},
        {"guest name=g", "5|kernel|guest \"g\": kernel is missing; "},
        {"guest kernel=k", "5|name|name is missing; "},
        {"guest kernel=k name=root", "belongs to a part of the system"},
        {"guest kernel=k name=a/vmm", "is not allowed"},
        {"guest kernel=k name=a%0A[root]", "\"a%0a[root]\" is not allowed"},
        {"guest kernel=k name=" + std::string(32, 'n'), "is not allowed"},
        {"guest kernel=k name=good", "module 4 already has this name"},
        {"file name=k", "module 3 already has this name"},
        {"file name=empty", "the file is empty"},
        {"file name=" + std::string(256, 'n'), "at most 255 bytes"},
        {"file name=x -- y",
         "only a guest, a component or a driver with a kernel has a command line"},
        {"serial", "module 1 already has this role"},
        {"serial irq=16", "5|irq|"},
        {"serial irq=1", "5|irq|"},
    };
    for (const auto& entry : cases) {
        System system({entry.first});
        INFO(entry.first, " gave ", system.problems);
        CHECK(system.problems.contains(entry.second));
        CHECK(std::ranges::count(system.problems, '\n') == 1);
        CHECK(system.last().problem);
    }
}

TEST_CASE("a guest's share of the machine and its supervision can be set") {
    System system({"guest name=g kernel=k cpus=3 host_cpus=2,0 priority=31 budget=25%25 period=2s "
                   "restart=always stop_timeout=500ms manage=true"});
    const Module& guest = system.last();
    CHECK(system.problems == "");
    CHECK((guest.cpu_count == 3 && guest.host_cpu_count == 2 && guest.host_cpus[0] == 2));
    CHECK((guest.priority == 31 && guest.budget_percent == 25 && guest.period_ms == 2000));
    CHECK((guest.restart == Restart::always && guest.stop_timeout_ms == 500 && guest.manages));
}

TEST_CASE("only one guest may manage the system") {
    CHECK(System({"guest name=a kernel=k manage=true", "guest name=b kernel=k manage=true"})
              .problems.starts_with("6|manage|guest \"b\": guest \"a\" already manages"));
}

TEST_CASE("disks and drivers can be set") {
    System system({"blksvc", "driver name=edu id=1234:11e8 serves=block",
                   "guest name=g kernel=k disk1.image=k disk0.partition=a%2Cb disk0.dma=direct "
                   "disk0.iops=7 disk1.bandwidth=2M disk1.read_only=true"});
    CHECK(system.problems == "");
    CHECK(system.list->modules()[6].pci_ids[0] == 0x1234'11e8);
    const Module::Disk* disks = system.last().disks;
    CHECK((disks[0].name.view() == "a,b" && disks[0].is_direct && disks[0].iops == 7));
    CHECK((disks[1].file == 3 && disks[1].read_only && disks[1].bytes_per_second == 2 * MiB));
}

TEST_CASE("a guest can boot from a disk, and own functions by address and by ID") {
    System system({"blksvc", "guest name=g boot=disk disk0.image=k disk0.bus=ahci disk1.image=k "
                             "pci=00:00.0,8086:10FB,1a2b:fe:1f.7"});
    const Module& guest = system.last();
    CHECK(system.problems == "");
    CHECK((guest.boots_from_disk && guest.kernel == 0 && guest.disks[0].file == 3));
    CHECK((guest.disks[0].bus == DiskBus::ahci && guest.disks[1].bus == DiskBus::virtio));
    const Module::Function wanted[] = {{0U}, {std::nullopt, 0x8086'10fb}, {0x1a2b'feffU}};
    CHECK(std::ranges::equal(std::span(guest.functions, guest.function_count), wanted));
}

TEST_CASE("a driver with a kernel is a driver VM") {
    System system({"driver name=vm serves=net pci=15ad:07b0,03:01.2 kernel=k initrd=k memory=96M "
                   "start_timeout=9s -- quiet"});
    const Module& vm = system.last();
    CHECK(system.problems == "");
    CHECK((vm.is_driver_vm() && vm.kernel == 3 && vm.initrd == 3 && vm.memory == 96 * MiB));
    CHECK((vm.start_timeout_ms == 9000 && vm.command_line == " quiet"));
    CHECK((vm.pci_ids[0] == 0x15ad'07b0 && vm.function_count == 1));
    CHECK(vm.functions[0].address == 0x030aU);
}

TEST_CASE("a function has one owner, but a VM may take one that a native driver knows") {
    const std::string guest = "guest kernel=k", vm = "driver kernel=k serves=net";
    const std::string native = "driver";
    for (const std::string& first : {guest, vm, native}) {
        for (const std::string& second : {guest, vm, native}) {
            auto problems = [&](const char* one, const char* other) {
                return System({first + " name=a pci=" + one, second + " name=b pci=" + other})
                    .problems;
            };
            INFO(first, " and ", second);
            CHECK(problems("00:10.0", "00:10.1") == "");
            CHECK(problems("00:10.0", "01:00.0,0000:00:10.0").starts_with("6|pci|"));
            CHECK(problems("8086:10fb", "8086:10fb").contains("8086:10fb is already given to") ==
                  (first != native && second != native));
        }
    }
}

TEST_CASE("a driver VM for disks rules out direct DMA") {
    const std::string guest = "guest name=g kernel=k disk0.partition=p disk0.dma=direct";
    CHECK(System({"blksvc", guest, "driver name=vm class=1 serves=block kernel=k"})
              .problems.starts_with("6|disk0.dma|guest \"g\": with dma \"direct\", the driver VM"));
    CHECK(System({"blksvc", guest, "driver name=vm class=1 serves=net kernel=k"}).problems == "");
    CHECK(System({"blksvc", guest, "driver name=own class=1 serves=block"}).problems == "");
}

TEST_CASE("a partition has one writer at most") {
    const std::string first = "guest name=a kernel=k disk0.partition=p";
    const std::string second = "guest name=b kernel=k disk0.partition=p";
    CHECK(System({"blksvc", first, second})
              .problems.starts_with("7|disk0.partition|guest \"b\": guest \"a\" already writes"));
    CHECK(System({"blksvc", first + " disk1.partition=p"}).problems.starts_with("6|disk1."));
    CHECK(System({"blksvc", first, second + " disk0.read_only=true"}).problems == "");
}

TEST_CASE("a guest falls with its file") {
    CHECK(System({"guest name=g kernel=empty", "file name=empty"})
              .problems.starts_with("5|kernel|guest \"g\": kernel \"empty\" is module 6, which"));
}

TEST_CASE("missing modules are named") {
    std::string problems = System({}, {""}).problems;
    CHECK(problems.contains("0||there is no serial module; add"));
    CHECK(problems.contains("0||there is no console module; add"));
    CHECK(problems.contains("0||there is no guest; add"));
}

TEST_CASE("attaching a guest that does not exist leaves the console usable") {
    System system({"console attach=x"}, {"", "serial", "file name=k", "guest name=g kernel=k"});
    CHECK(system.problems.starts_with("4|attach|attach \"x\" names no guest"));
    CHECK(system.list->find(Role::console) == 4);
}

TEST_CASE("guests and modules beyond the limits are refused") {
    Lines lines;
    for (int number = 0; number < 1020; ++number)
        lines.push_back("guest kernel=k name=g" + std::to_string(number));
    System system(lines);
    CHECK(system.problems.starts_with("68||guest \"g63\": there are too many guests"));
    CHECK(system.problems.contains("\n1024||this module and all after it"));
}

TEST_CASE("an encoded command line arrives byte for byte") {
    std::string wanted, encoded;
    for (unsigned index = 0; index < max_command_line; ++index) {
        wanted += char(1 + index % 255);
        encoded += Text<3>("%{:02x}", 1 + index % 255).view();
    }
    CHECK(command_line(encoded) == wanted);
}

TEST_CASE("a hand-written command line loses GRUB's backslashes and keeps its quotes") {
    CHECK(command_line("") == "");
    CHECK(command_line("quiet   a=b -- init") == "quiet a=b -- init");
    CHECK(command_line(R"("x=a  b" y=\"c\" d:\\e it\'s \n)") == R"("x=a  b" y="c" d:\e it's \n)");
}
