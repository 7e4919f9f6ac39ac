#include "services/blksvc/locator.hpp"

#include "lib/log.hpp"

namespace cairn::blksvc {

block::Unit unit_for_client(const BlockStart::Disk& settings, const block::Unit& medium, u64 size) {
    bool is_read_only = settings.read_only || medium.flags & block::Unit::read_only;
    return {.size = size,
            .block_size = medium.block_size,
            .flags = is_read_only ? block::Unit::read_only : 0,
            .max_transfer = 4 * MiB,
            .max_write_zeroes = medium.max_write_zeroes ? 32 * MiB : 0,
            .max_discard = medium.max_discard ? 1 * GiB : 0};
}

BlockControl::Binding Locator::binding_for(const Match& match) const {
    const gpt::Partition& partition = *match.partition;
    const block::Unit& medium = controllers_[match.controller]->unit(partition.unit);
    return {.controller = match.controller,
            .guid = {partition.guid[0], partition.guid[1]},
            .offset = partition.offset,
            .unit = unit_for_client(settings_, medium, partition.size)};
}

Locator::Outcome Locator::search() {
    std::string_view name = settings_.partition;
    bool is_bound = control_.is_bound;
    size_t count = 0;
    for (u32 number = 0; number < controllers_.size(); ++number) {
        if (is_bound && number != control_.binding.controller)
            continue;
        if (controllers_[number]->is_awaited())
            return Outcome::undecided;
        for (const gpt::Partition& partition : controllers_[number]->partitions()) {
            Match match{number, &partition};
            if (count < std::size(matches_) && partition.name.view() == name &&
                (!is_bound || binding_for(match) == control_.binding))
                matches_[count++] = match;
        }
    }

    if (count == 0)
        return is_bound ? Outcome::changed : Outcome::missing;
    if (count > 1)
        return Outcome::ambiguous;
    if (matches_[0].partition->defect != gpt::Defect::none)
        return Outcome::defective;
    u32 flags = controllers_[matches_[0].controller]->unit(matches_[0].partition->unit).flags;
    if (settings_.is_direct && flags & block::Unit::narrow_addresses)
        return Outcome::out_of_reach;
    if (!is_bound) {
        control_.binding = binding_for(matches_[0]);
        control_.is_bound = true;
    }
    return Outcome::found;
}

void Locator::explain(Outcome outcome, std::string_view subject) const {
    std::string_view name = settings_.partition;
    auto place = [&](const Match& match) {
        return Text<48>("{} unit {}", controllers_[match.controller]->name(),
                        match.partition->unit);
    };
    switch (outcome) {
    case Outcome::undecided:
    case Outcome::found: return;
    case Outcome::missing: return list_partitions(subject);
    case Outcome::ambiguous:
        return log("{}: two partitions are named \"{}\", on {} and on {}; rename one", subject,
                   name, place(matches_[0]), place(matches_[1]));
    case Outcome::defective:
        return log("{}: partition \"{}\" on {} {}; repair the partition table", subject, name,
                   place(matches_[0]), matches_[0].partition->defect);
    case Outcome::out_of_reach:
        return log("{}: partition \"{}\" is on {}, which reaches only the first 4 GiB of memory; "
                   "give the disk dma = \"bounce\"",
                   subject, name, place(matches_[0]));
    case Outcome::changed:
        return log("{}: partition \"{}\" on {} has changed or gone, so its requests fail; check "
                   "the disk, and reboot the machine",
                   subject, name, controllers_[control_.binding.controller]->name());
    }
}

/// Takes a few lines at most, since the console's ring drops what does not fit.
void Locator::list_partitions(std::string_view subject) const {
    constexpr size_t max_lines = 6, room_for_ending = 16;
    Text<max_log_line> line("{}: no partition is named \"{}\"; there are", subject,
                            settings_.partition);
    size_t lines = 1, listed = 0, unlisted = 0;
    for (const auto& controller : controllers_) {
        for (const gpt::Partition& partition : controller->partitions()) {
            PartitionName::Quoted name = partition.name.quoted();
            bool is_full = line.view().size() + name.view().size() + room_for_ending > max_log_line;
            if (is_full && lines == max_lines) {
                ++unlisted;
            } else if (is_full) {
                log("{}", line);
                line = Text<max_log_line>("{}: and {}", subject, name);
                ++lines;
                ++listed;
            } else {
                line.append("{} {}", listed++ ? "," : "", name);
            }
        }
    }
    if (unlisted)
        line.append(" and {} more", unlisted);
    log("{}{}", line, listed ? "" : " none");

    if (controllers_.empty())
        log("{}: no disk controller has a driver", subject);
    for (const auto& controller : controllers_) {
        if (!controller->is_surveyed())
            log("{}: it may be on {}, which is not running", subject, controller->name());
    }
}

}  // namespace cairn::blksvc
