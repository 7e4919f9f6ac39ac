// What is particular to the 82540 and the 82574.
#include "test/host/nics/e1000_model.hpp"

namespace cairn::nic_test {

std::unique_ptr<Rig> make_82540() {
    return std::make_unique<E1000>(false);
}

std::unique_ptr<Rig> make_82574() {
    return std::make_unique<E1000>(true);
}

namespace {

TEST_CASE("an 82574's slow flash and firmware are waited for, and the waits are reported") {
    E1000 nic(true);
    nic.has_flash = true;
    nic.load_time = 40 * millisecond;
    nic.firmware_until = 50 * millisecond;
    nic.bring_up();
    CHECK(!nic.ending);
    u64 waited = std::stoul(Rig::logged.substr(Rig::logged.find("waited ") + 7));
    CHECK((waited > 115 * millisecond && waited <= nic.time));
    CHECK((nic.registers[E1000::extcnf] & bit(5)) == 0);
}

TEST_CASE("an 82574 whose DMA does not end is reset all the same") {
    E1000 nic(true);
    nic.is_dma_stuck = true;
    nic.bring_up();
    CHECK((!nic.ending && Rig::has_logged("DMA did not end")));
}

TEST_CASE("an 82574 that never gets ready ends its driver with the cause") {
    E1000 nic(true);
    const char* cause = "did not load its EEPROM";
    SUBCASE("the EEPROM") {
        nic.load_time = 3600 * second;
    }
    SUBCASE("the firmware") {
        nic.firmware_until = never;
        cause = "did not let go of the PHY";
    }
    nic.bring_up();
    CHECK((nic.ending == Ending::failed && Rig::has_logged(cause)));
}

TEST_CASE("a damaged EEPROM is refused") {
    E1000 nic(false);
    ++nic.eeprom[0];
    const char* cause = "wrong checksum";
    SUBCASE("by its sum") {}
    SUBCASE("by its address") {
        --nic.eeprom[63];
        cause = "no valid MAC";
    }
    nic.bring_up();
    CHECK((nic.ending == Ending::refused && Rig::has_logged(cause)));
}

TEST_CASE("the PHY is woken and negotiates once, and a later life keeps its link") {
    for (bool is_82574 : {false, true}) {
        E1000 nic(is_82574);
        nic.phy[0] |= bit(11);
        for (u32 life = 0; life < 2; ++life, nic.kill_driver())
            nic.bring_up();
        CHECK(nic.negotiations == 1);
        CHECK((nic.phy[0] == 0x1140 && nic.phy[4] == 0x01e1 && nic.phy[9] == 0x0e00));
    }
}

TEST_CASE("a life that is killed amid the PHY's settings does not leave them without effect") {
    for (u64 calls = 190;; calls += 3) {
        E1000 nic(false);
        nic.calls_to_live = calls;
        nic.bring_up();
        REQUIRE((nic.negotiations == 1 && nic.phy[0] == 0x1140));
        if (nic.calls_to_live != 0)
            break;
    }
}

TEST_CASE("an 82574's hung PHY is reset") {
    E1000 nic(true);
    nic.bring_up();
    nic.phy[21] = 0xffff;
    nic.run_for(3 * second);
    CHECK(!nic.ending);
    nic.phy[10] = 0xff;
    nic.run_for(3 * second);
    CHECK((nic.ending == Ending::failed && nic.phy_resets == 1));
}

TEST_CASE("only an 82574 with MSI-X uses its vector") {
    bool is_82574 = false;
    SUBCASE("82540") {}
    SUBCASE("82574") {
        is_82574 = true;
    }
    E1000 nic(is_82574);
    nic.start.vectors = 1;
    nic.start.configuration[0x34] = 0;
    nic.bring_up();
    nic.hear(pattern(60, 1));
    nic.react();
    CHECK((nic.receive().size() == 1 && nic.interrupts == 0));
}

TEST_CASE(
    "a burst costs an 82574 one interrupt, and a frame whose cause is cleared is not missed") {
    E1000 nic(true);
    nic.bring_up();
    nic.interrupts = 0;
    for (u8 count = 0; count < 8; ++count)
        nic.hear(pattern(60, count));
    bool has_raced = false;
    nic.on_read = [&](unsigned, u32, u32&) {
        if (std::exchange(has_raced, true))
            return;
        nic.hear(pattern(60, 8));
        nic.registers[E1000::icr] = 0;  // The driver's posted write arrives only now.
    };
    nic.settle();
    CHECK(nic.receive().size() == 9);
    CHECK(nic.interrupts == 1);
}

TEST_CASE("an 82574 with ASPM gets a warning") {
    E1000 nic(true);
    nic.start.configuration[0xa1] = 0xe0;
    nic.start.configuration[0xe0] = 0x10;
    nic.bring_up();
    CHECK(!Rig::has_logged("ASPM"));
    nic.start.configuration[0xf0] = 2;
    nic.kill_driver();
    nic.bring_up();
    CHECK(Rig::has_logged("ASPM"));
}

TEST_CASE("segmentation is offered only by an 82574 at 1 Gb/s") {
    E1000 nic(true);
    nic.bring_up();
    CHECK(nic.channel->device.offloads == (Offloads::checksum | Offloads::tcp4 | Offloads::tcp6));
    nic.set_link(100);
    nic.settle();
    CHECK(nic.channel->device.offloads == Offloads::checksum);
    nic.send(Shape{}, pattern(5000, 1), 1000);
    nic.settle();
    CHECK((nic.wire.empty() && nic.channel->statistics.unsent == 1));
}

TEST_CASE("frames of one shape share a context") {
    E1000 nic(true);
    nic.bring_up();
    for (u32 number = 0; number < 10; ++number)
        nic.send({.is_udp = number >= 5}, pattern(100 + number, number));
    nic.settle();
    CHECK((nic.wire.size() == 10 && nic.contexts == 2));
}

TEST_CASE("a frame counts as verified only if the NIC has checked it and found no fault") {
    E1000 nic(true);
    nic.bring_up();
    constexpr u64 checked = bit(37), ignore = bit(34), tcp_error = bit(45), ip_error = bit(46);
    for (u64 verdict :
         {u64{0}, checked, checked | ignore, checked | tcp_error, checked | ip_error}) {
        nic.receive_bits = verdict;
        nic.hear(pattern(verdict == checked ? 5000 : 60, 1));
        nic.settle();
        auto frames = nic.receive();
        REQUIRE(frames.size() == 1);
        CHECK(bool(frames[0].descriptor.is_verified) == (verdict == checked));
    }
}

TEST_CASE("damaged, overlong and missed frames are counted") {
    E1000 nic(true);
    nic.bring_up();
    nic.hear(pattern(16'000, 1));
    nic.receive_bits = bit(40);
    nic.hear(pattern(60, 2));
    nic.registers[E1000::crcerrs] = 5;
    nic.registers[E1000::mpc] = 3;
    nic.run_for(2 * second);
    CHECK(nic.receive().empty());
    CHECK((nic.channel->statistics.damaged == 7 && nic.channel->statistics.missed == 3));
}

}  // namespace
}  // namespace cairn::nic_test
