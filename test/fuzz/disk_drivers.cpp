// The NVMe and AHCI drivers on a controller that lies. They keep to their registers and memory,
// come back to serve, and offer blksvc only units that make sense.
#include "drivers/ahci/driver.hpp"
#include "test/fuzz/lying_device.hpp"
#include "test/host/ahci/model.hpp"
#include "test/host/nvme/bench.hpp"

namespace cairn::fuzz {
namespace {

template <typename Driver, typename Model>
class Script : Liar, DriverBench<DriverRig<Driver, Model>> {
    using Bench = DriverBench<DriverRig<Driver, Model>>;
    using Bench::channel, Bench::client, Bench::device, Bench::time;

public:
    explicit Script(Bytes input) : Liar(input) { lie_in_memory(device); }

    void play() {
        for (unsigned round = 0; round < 100 && !is_over() && !Bench::is_gone(); ++round) {
            if (client->is_connected() && channel->unit_count != 0 && Bench::orders.size() < 32)
                ask();
            Bench::is_signalled |= client->publish();
            calls_ = 0;
            if (!Bench::run_driver() && !follows([&] { return device.step(); }))
                pass_time();
            client->poll(*this);
            check_units();
        }
        std::erase(Bench::logged, '\n');
        require(is_printable(Bench::logged), "the log stays text");
    }

    using Bench::on_answer, Bench::on_epoch, Bench::on_replay;

private:
    void lie_in_memory(sata_model::Model& model) {
        model.on_identify = [&](std::span<u16> words) {
            while (is_lying())
                words[below(words.size())] = u16(edgy());
        };
        model.on_arrival = [&](sata_model::Job& job) {
            job.fate = sata_model::Fate(is_lying() ? below(4) : 0);
        };
    }

    void lie_in_memory(nvme_model::Model& model) {
        model.on_arrival = [&](nvme_model::Job& job) {
            job.is_held = is_lying();
            job.resists_abort = is_lying();
        };
        model.on_completion = [&](nvme_model::Job& job) {
            constexpr u32 identify = 6, fields[] = {0, 24, 72, 88, 96, 128, 512, 520};
            while (job.queue == 0 && job.opcode() == identify && is_lying())
                garble(std::span(Bench::dma->bytes)
                           .subspan(job.wide(6) - Bench::dma_address + one_of(fields), 8));
            if (is_lying())
                job.status = u16(edgy());
            if (is_lying())
                model.post(job.queue, u16(edgy()), 0, distort(job.queue << 16));
        };
    }

    /// In leaps, so that commands time out.
    void pass_time() {
        time += one_in(4) ? 10 * second : 0;
        Bench::pass_time();
    }

    void ask() {
        u16 unit = u16(below(channel->unit_count));
        u64 block_size = channel->units[unit].block_size, offset = block_size * below(64);
        auto operation = block::Operation(below(5));
        Bench::submit(operation, offset, block_size << below(8), unit);
        Bench::control.service.shuts_down |= one_in(64);
    }

    void check_units() const {
        require(channel->unit_count <= std::size(channel->units), "the units fit");
        for (const block::Unit& unit : std::span(channel->units, channel->unit_count)) {
            u64 sizes = unit.size | unit.max_transfer | unit.max_write_zeroes | unit.max_discard;
            require(std::has_single_bit(unit.block_size) && unit.block_size - 512 <= 4096 - 512 &&
                        sizes % unit.block_size == 0 && unit.size != 0 && unit.max_transfer != 0,
                    "a unit is made of whole blocks");
        }
    }

    /// A driver that believes a lie may break the model's rules. The model is then left behind.
    template <typename Action>
    auto follows(Action action) -> decltype(action()) {
        try {
            if (!is_lost_)
                return action();
        } catch (const std::logic_error&) {
            is_lost_ = true;
        }
        return decltype(action())();
    }

    void check_access(unsigned bar, u32 offset) {
        require(bar == Model::bar && offset % 4 == 0 && offset < device.limits.bar_size,
                "the driver keeps to its registers");
        require(++calls_ < 1'000'000, "every wait has a limit");
    }

    u32 read_bar(unsigned bar, u32 offset, unsigned) override {
        check_access(bar, offset);
        return distort(follows([&] { return device.read_register(offset); }));
    }

    void write_bar(unsigned bar, u32 offset, unsigned, u32 value) override {
        check_access(bar, offset);
        follows([&] { device.write_register(offset, value); });
    }

    /// Oversleeps, or a lie about a timeout would take minutes to wait out.
    void sleep(u64 deadline) override {
        while (follows([&] { return device.step(); })) {
        }
        if (!std::exchange(device.interrupts, false))
            time = std::max(time, deadline) + calls_ * calls_;
    }

    bool is_lost_ = false;
    u64 calls_ = 0;
};

const Target nvme("nvme-driver", play<Script<nvme::Driver, nvme_model::Model>>, noise<60, 1500>);
const Target ahci("ahci-driver", play<Script<ahci::Driver, sata_model::Model>>, noise<60, 1500>);

}  // namespace
}  // namespace cairn::fuzz
