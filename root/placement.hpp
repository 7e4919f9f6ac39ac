// Which CPU each vCPU runs on.
#pragma once

#include "root/keys.hpp"
#include <tuple>

namespace cairn::root {

/// The threads of a core can spy on each other. So unless cores may be shared, a core runs either
/// on one thread, where the kernel cleans up between guests, or one guest alone.
class Placer {
public:
    Placer(std::span<const u32> apic_ids, unsigned thread_bits, bool shares_cores)
        : count_(u16(apic_ids.size())), shares_cores_(shares_cores) {
        for (u16 cpu = 0; cpu < count_; ++cpu) {
            u16 first = 0;
            while (apic_ids[first] >> thread_bits != apic_ids[cpu] >> thread_bits)
                ++first;
            cpus_[cpu] = {.first = first};
            if (first != cpu)
                cpus_[cpu].next = std::exchange(cpus_[first].next, cpu);
            core_count_ += first == cpu;
        }
    }

    u16 core_count() const { return core_count_; }

    /// Fills in a CPU for each of the guest's vCPUs, or says why the ones that it names will not
    /// do. Place those that name their CPUs first, so that the others can avoid them.
    Result<void, Text<160>> place(const Module& guest, std::span<u16> cpus) {
        std::span named(guest.host_cpus, guest.host_cpu_count);
        for (u16 cpu : named) {
            if (cpu >= count_)
                return Text<160>("host_cpus names CPU {}, but the machine's last is {}; name "
                                 "another, or remove the key",
                                 cpu, count_ - 1);
            if (auto rival = find_rival(cpu))
                return Text<160>("host_cpus names CPU {}, but CPU {} of the same core runs {}; "
                                 "name another, or set allow_shared_cores = true",
                                 cpu, *rival, *rival ? "another guest" : "the services");
        }
        for (size_t vcpu = 0; vcpu < guest.cpu_count; ++vcpu) {
            cpus[vcpu] = named.empty() ? choose(cpus.first(vcpu)) : named[vcpu % named.size()];
            cpus_[cpus[vcpu]].load += guest.budget_percent;
            cpus_[cpus_[cpus[vcpu]].first].core_load += guest.budget_percent;
        }
        return {};
    }

private:
    struct Cpu {
        u16 first = 0, next = 0;  ///< Its core's threads, as a list that ends with 0.
        u32 load = 0;             ///< The sum of the vCPUs' budgets.
        u32 core_load = 0;        ///< The same for all threads, in the first.
    };

    /// Another thread of the core that is in use, if that matters. A guest's own vCPUs count only
    /// once it is placed, so it can name several threads of a core that is idle.
    std::optional<u16> find_rival(u16 cpu) const {
        u16 other = cpus_[cpu].first;
        do {
            // Root and the services live on CPU 0.
            if (!shares_cores_ && other != cpu && (other == 0 || cpus_[other].load))
                return other;
            other = cpus_[other].next;
        } while (other);
        return std::nullopt;
    }

    /// Keeps a guest's vCPUs apart, because they wait for each other, and then evens the load. Of
    /// equal CPUs it takes the last, since root and the services live on the first.
    u16 choose(std::span<const u16> chosen) const {
        auto cost = [&](u16 cpu) {
            return std::tuple(std::ranges::count(chosen, cpu), cpus_[cpu].load,
                              cpus_[cpus_[cpu].first].core_load, cpus_[cpu].first == 0);
        };
        u16 best = 0;
        for (u16 cpu = 1; cpu < count_; ++cpu) {
            bool is_usable = shares_cores_ || (cpus_[cpu].first == cpu && !find_rival(cpu));
            best = is_usable && cost(cpu) <= cost(best) ? cpu : best;
        }
        return best;
    }

    const u16 count_;
    const bool shares_cores_;
    u16 core_count_ = 0;
    Cpu cpus_[max_cpus];
};

}  // namespace cairn::root
