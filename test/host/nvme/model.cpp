#include "test/host/nvme/model.hpp"

#include <algorithm>
#include <cstring>

namespace cairn::nvme_model {
namespace {

constexpr u32 enable = 1, shutdown = 3 << 14;
constexpr u16 invalid_field = do_not_retry | 0x02, abort_requested = 0x07;

template <typename T>
void put(std::span<u8> bytes, size_t offset, T value) {
    std::memcpy(bytes.subspan(offset, sizeof(T)).data(), &value, sizeof(T));
}

template <typename T>
T get(std::span<u8> bytes, size_t offset = 0) {
    T value;
    std::memcpy(&value, bytes.subspan(offset, sizeof(T)).data(), sizeof(T));
    return value;
}

void scatter(const u8* from, const std::vector<std::span<u8>>& pieces) {
    for (auto piece : pieces) {
        std::memcpy(piece.data(), from, piece.size());
        from += piece.size();
    }
}

}  // namespace

Model::Model(Limits given, const u64& clock, u32 seed)
    : limits(std::move(given)), clock_(clock), random_(seed) {}

// Registers.

u32 Model::read_register(u32 offset) {
    demand(offset % 4 == 0 && offset < limits.bar_size, "registers are aligned and in the BAR");
    if (is_removed)
        return ~0u;
    demand(clock_ >= rests_until_, "a drive that needs a rest is left alone");
    follow_clock();
    switch (offset) {
    case 0x00:
        return (limits.understates_queues ? 0 : limits.queue_entries - 1) | 1 << 16 |
               u32(limits.ready_half_seconds) << 24;
    case 0x04:
        return limits.stride_order | limits.has_nvm_commands << 5 | limits.min_page_order << 16 |
               4 << 20 | (limits.long_ready_half_seconds != 0) << 27;
    case 0x08: return limits.version;
    case 0x14: return configuration_;
    case 0x1c:
        return is_ready_ | is_fatal << 1 | (is_shut_down_ ? 8 : configuration_ & shutdown ? 4 : 0);
    default:
        demand(offset == 0x68 && limits.long_ready_half_seconds, "only known registers are read");
        return limits.long_ready_half_seconds;
    }
}

void Model::write_register(u32 offset, u32 value) {
    demand(offset % 4 == 0 && offset < limits.bar_size, "registers are aligned and in the BAR");
    if (is_removed)
        return;
    follow_clock();
    if (offset >= 0x1000) {
        ring(offset - 0x1000, value);
    } else if (offset == 0x14) {
        configure(value);
    } else if (offset == 0x0c) {
        demand(!limits.has_messages, "the mask register is left alone with MSI-X");
        is_pin_masked_ |= value & 1;
    } else {
        demand(offset >= 0x24 && offset <= 0x34, "only known registers are written");
        demand(!(configuration_ & enable) && !is_ready_, "admin queues are set while disabled");
        admin_registers_[(offset - 0x24) / 4] = value;
    }
}

void Model::configure(u32 value) {
    bool was_enabled = configuration_ & enable;
    if (was_enabled && (value & enable)) {
        demand((value & ~shutdown) == (configuration_ & ~shutdown), "settings stay while enabled");
    } else if (value & enable) {
        demand(!is_ready_, "the controller has stopped before it is enabled");
        demand(value == (enable | 6 << 16 | 4 << 20) && limits.min_page_order == 0 &&
                   limits.has_nvm_commands,
               "the configuration is one that the controller offers");
        const u32* admin = admin_registers_;
        submissions_[0] = make_ring(u64{admin[2]} << 32 | admin[1], (admin[0] & 0xfff) + 1, 64);
        completions_[0] = make_ring(u64{admin[4]} << 32 | admin[3], (admin[0] >> 16) + 1, 16);
        completions_[0].interrupts = true;
    } else if (was_enabled) {
        demand(is_ready_ || is_fatal ||
                   clock_ - configured_at_ > limits.ready_half_seconds * 500'000u,
               "the controller has started before it is disabled");
        rests_until_ = clock_ + limits.rest_time;
    }
    if (value != configuration_)
        configured_at_ = clock_;
    configuration_ = value;
}

void Model::follow_clock() {
    u64 elapsed = clock_ - configured_at_;
    if (!(configuration_ & enable)) {
        if (elapsed >= limits.stop_time || !is_ready_)
            drop_queues();
    } else if (!(configuration_ & shutdown)) {
        is_ready_ |= elapsed >= limits.start_time;
    } else if (elapsed >= limits.shutdown_time) {
        save_cache(cached_, std::nullopt);
        is_shut_down_ = true;
    }
}

void Model::drop_queues() {
    jobs.clear();
    submissions_.clear();
    completions_.clear();
    is_ready_ = is_fatal = is_shut_down_ = is_pin_masked_ = has_allotted_ = false;
}

bool Model::is_ready() {
    follow_clock();
    return is_ready_;
}

bool Model::is_shut_down() {
    follow_clock();
    return is_shut_down_ && submissions_.size() == 1 && completions_.size() == 1;
}

void Model::reset_function() {
    configuration_ = 0;
    std::ranges::fill(admin_registers_, 0);
    drop_queues();
}

void Model::cut_power() {
    reset_function();
    cache_.clear();
    contents_ = medium_;
}

// Queues.

std::span<u8> Model::reach(u64 address, u64 size) const {
    auto after = memory_.upper_bound(address);
    demand(after != memory_.begin(), "DMA stays within mapped memory");
    auto [base, bytes] = *std::prev(after);
    demand(fits(address - base, size, bytes.size()), "DMA stays within mapped memory");
    return bytes.subspan(address - base, size);
}

Model::Ring Model::make_ring(u64 address, u32 entries, u32 entry_size) const {
    demand(address % page_size == 0 && entries >= 2, "a queue is aligned and has two entries");
    Ring made{reach(address, entries * entry_size), entries};
    for (u32 index = 0; entry_size == 16 && index < entries; ++index)
        demand(!(made.memory[index * 16 + 14] & 1), "a new queue's phase tags are zero");
    return made;
}

void Model::ring(u32 offset, u32 value) {
    u32 stride = 4u << limits.stride_order;
    u16 queue = u16(offset / stride / 2);
    bool is_head = offset / stride % 2;
    auto& rings = is_head ? completions_ : submissions_;
    demand(is_ready_ && (configuration_ & (enable | shutdown)) == enable,
           "doorbells ring only while the controller runs");
    demand(offset % stride == 0 && rings.contains(queue), "a doorbell belongs to a queue");
    Ring& rung = rings[queue];
    demand(value < rung.entries, "a doorbell's value lies within its queue");
    auto distance = [&](u32 from, u32 to) { return (to + rung.entries - from) % rung.entries; };
    io_doorbells += queue != 0;
    if (is_head) {
        demand(distance(rung.head, value) <= distance(rung.head, rung.tail),
               "only posted completions are consumed");
        rung.head = value;
        return;
    }
    demand(value != rung.tail, "a submission doorbell brings a command");
    demand(distance(rung.head, rung.tail) + distance(rung.tail, value) < rung.entries,
           "a submission queue does not overflow");
    for (; rung.tail != value; rung.tail = (rung.tail + 1) % rung.entries)
        accept(queue, rung.memory.subspan(rung.tail * 64, 64));
}

void Model::accept(u16 queue, std::span<u8> entry) {
    Job job{get<std::array<u32, 16>>(entry), queue};
    demand(job.id() != 0xffff, "no command has the ID 0xffff");
    demand(bits(job.words[0], 15, 8) == 0 && !job.wide(2) && !job.wide(4),
           "a command has no flags, metadata or reserved bits");
    for (const Job& other : jobs)
        demand(other.queue != queue || other.id() != job.id(), "IDs under way are distinct");
    if (queue != 0) {
        decode_io(job);
        job.flush_reach = cached_;
        ++io_commands;
    }
    if (on_arrival)
        on_arrival(job);
    jobs.push_back(std::move(job));
}

bool Model::step() {
    follow_clock();
    std::vector<size_t> able;
    for (size_t index = 0; index < jobs.size(); ++index) {
        const Ring& ring = completions_.at(jobs[index].queue);
        if (!jobs[index].is_held && (ring.tail + 1) % ring.entries != ring.head)
            able.push_back(index);
    }
    if (able.empty() || is_removed || is_fatal)
        return false;

    size_t index = able[random_() % able.size()];
    Job& job = jobs[index];
    if (std::exchange(job.has_run, true) || job.status != 0) {
        complete(index);
        return true;
    }
    if (on_run)
        on_run(job);
    if (job.queue == 0)
        job.status = run_admin(job);
    else
        run_io(job);
    return true;
}

void Model::complete(size_t index) {
    Job job = std::move(jobs[index]);
    jobs.erase(jobs.begin() + i64(index));
    for (u64 block = 0; job.opcode() != read && !job.status && block < job.blocks; ++block) {
        Place place{job.words[1], job.first_block + block};
        if (auto found = contents_.find(place); found != contents_.end())
            cache_[cached_++] = *found;
    }
    if (!limits.has_cache)
        save_cache(cached_, std::nullopt);
    if (on_completion)
        on_completion(job);

    // The head moves as slowly as it can.
    Ring& ring = submissions_.at(job.queue);
    ring.head = (ring.head + 1) % ring.entries;
    post(job.queue, job.id(), job.status);
}

void Model::post(u16 queue, u16 id, u16 status, std::optional<u32> head_and_queue) {
    Ring& ring = completions_.at(queue);
    put(ring.memory, ring.tail * 16,
        std::array<u32, 4>{0, 0, head_and_queue.value_or(submissions_.at(queue).head | queue << 16),
                           id | u32(ring.phase) << 16 | u32(status) << 17});
    ring.tail = (ring.tail + 1) % ring.entries;
    ring.phase ^= ring.tail == 0;
    demand(!ring.interrupts || limits.has_messages || is_pin_masked_, "an unserved pin is masked");
    interrupts |= ring.interrupts && limits.has_messages;
}

std::vector<std::span<u8>> Model::follow_prps(const Job& job, u64 size) const {
    u64 first = job.wide(6), list = job.wide(8);
    demand(first % 4 == 0, "the first PRP is aligned");
    std::vector pieces{reach(first, std::min(size, page_size - first % page_size))};
    size -= pieces[0].size();
    bool has_list = size > page_size;
    demand(size != 0 || list == 0, "an unused PRP is zero");
    demand(list % 8 == 0, "a PRP list is aligned");
    for (; size != 0; size -= pieces.back().size(), list += 8) {
        if (has_list && (list + 8) % page_size == 0 && size > page_size)
            list = get<u64>(reach(list, 8));
        u64 address = has_list ? get<u64>(reach(list, 8)) : list;
        demand(address % page_size == 0, "later PRPs have no offset");
        pieces.push_back(reach(address, std::min(size, page_size)));
    }
    return pieces;
}

// Admin commands.

const Namespace* Model::find(u32 id) const {
    auto found = std::ranges::find(limits.namespaces, id, &Namespace::id);
    return found == limits.namespaces.end() ? nullptr : &*found;
}

u16 Model::run_admin(Job& job) {
    u16 queue = u16(job.words[10]);
    u32 upper = job.words[10] >> 16;
    switch (job.opcode()) {
    case 0x00:
        demand(queue != 0 && submissions_.erase(queue), "only an I/O queue is deleted");
        demand(jobs.size() == 1, "a queue is idle when it is deleted");
        return 0;
    case 0x04:
        demand(!submissions_.contains(queue) && completions_.erase(queue),
               "a completion queue goes after its submission queue");
        return 0;
    case 0x01:
        demand(completions_.contains(queue) && !submissions_.contains(queue) &&
                   (job.words[11] & ~6u) == (u32(queue) << 16 | 1) && upper < limits.queue_entries,
               "a submission queue is new, contiguous, small enough, and has a completion queue");
        demand(!limits.heeds_priority || (job.words[11] & 6) == 4, "a queue has medium priority");
        submissions_[queue] = make_ring(job.wide(6), upper + 1, 64);
        return 0;
    case 0x05:
        demand(has_allotted_ && queue == 1 && !completions_.contains(queue) &&
                   (job.words[11] & ~2u) == 1 && upper < limits.queue_entries,
               "a completion queue is allotted, new, contiguous, small enough, and on vector 0");
        completions_[queue] = make_ring(job.wide(6), upper + 1, 16);
        completions_[queue].interrupts = job.words[11] & 2;
        return 0;
    case 0x06: return identify(job);
    case 0x08:
        ++aborts;
        for (Job& other : jobs) {
            demand(&other == &job || other.queue != 0, "one abort is under way at a time");
            if (other.queue == queue && other.id() == upper && !other.has_run &&
                !other.resists_abort) {
                other.status = abort_requested;
                other.is_held = false;
            }
        }
        return 0;
    default:
        demand(job.opcode() == 0x09 && job.words[10] == 7, "only known admin commands are given");
        demand(completions_.size() == 1, "queues are allotted before they are made");
        has_allotted_ = true;
        return 0;
    }
}

u16 Model::identify(const Job& job) const {
    std::vector<u8> page(page_size);
    u32 last_id = limits.namespaces.empty() ? 1 : limits.namespaces.back().id;
    if (job.words[10] == 0) {
        demand(job.words[1] != 0 && job.words[1] <= last_id, "a namespace's ID is valid");
        if (const Namespace* space = find(job.words[1])) {
            put(page, 0, space->blocks);
            page[25] = space->format;
            page[26] = u8(space->format % 16 | space->format / 16 << 5);
            page[99] = space->is_read_only;
            put(page, 128 + 4 * space->format, space->metadata_size | space->block_order << 16);
        }
    } else if (job.words[10] == 1) {
        page[77] = limits.transfer_order;
        put(page, 88, limits.stated_shutdown_time);
        put(page, 512, u16{0x4466});
        put(page, 516, last_id);
        page[520] = u8(limits.has_discard << 2 | limits.has_write_zeroes << 3);
        page[525] = limits.has_cache;
    } else if (job.words[10] == 2 && !limits.lacks_list) {
        demand(limits.version >= 0x1'0100, "version 1.0 has no list of namespaces");
        for (size_t index = 0; index < limits.namespaces.size(); ++index)
            put(page, 4 * index, limits.namespaces[index].id);
    } else if (job.words[10] == 6 && limits.version >= 0x2'0000) {
        page[1] = limits.write_zeroes_order;
        put(page, 4, limits.discard_blocks);
    } else {
        return invalid_field;
    }
    scatter(page.data(), follow_prps(job, page_size));
    return 0;
}

// I/O commands.

void Model::decode_io(Job& job) const {
    const Namespace* space = find(job.words[1]);
    demand(space && !space->metadata_size, "I/O goes to an active namespace without metadata");
    demand(job.words[12] <= 0xffff && !job.words[13] && !job.wide(14), "I/O has no options");
    if (job.opcode() == flush)
        return;
    demand(job.opcode() == read || !space->is_read_only, "a protected namespace is only read");
    job.first_block = job.wide(10);
    job.blocks = job.words[12] + 1;
    u64 size = job.blocks << space->block_order;
    auto is_within = [&](u8 order) { return order == 0 || size <= page_size << order; };
    if (job.opcode() == discard) {
        demand(limits.has_discard && job.wide(10) == u64{4} << 32, "a discard has one range");
        std::span<u8> range = follow_prps(job, 16)[0];
        job.blocks = get<u32>(range, 4);
        job.first_block = get<u64>(range, 8);
        demand(!limits.discard_blocks || job.blocks <= limits.discard_blocks, "a discard fits");
    } else if (job.opcode() == write_zeroes) {
        demand(limits.has_write_zeroes && is_within(limits.write_zeroes_order), "zeroes fit");
    } else {
        demand(job.opcode() == read || job.opcode() == write, "only known I/O commands are given");
        demand(is_within(limits.transfer_order), "a transfer is within the controller's limit");
        job.data = follow_prps(job, size);
    }
    demand(fits(job.first_block, job.blocks, space->blocks), "I/O stays within its namespace");
}

void Model::run_io(const Job& job) {
    u32 id = job.words[1];
    u64 block_size = bit(find(id)->block_order);
    Job again{job.words, job.queue};
    decode_io(again);
    auto start_of = [](std::span<u8> piece) { return piece.data(); };
    demand(again.first_block == job.first_block &&
               std::ranges::equal(again.data, job.data, {}, start_of, start_of),
           "what a command points to stays until it completes");

    if (job.opcode() == flush)
        return save_cache(job.flush_reach, id);
    if (job.opcode() == read) {
        std::string bytes = peek(id, job.first_block * block_size, job.blocks * block_size);
        return scatter(reinterpret_cast<const u8*>(bytes.data()), job.data);
    }
    std::string bytes;
    for (auto piece : job.data)
        bytes.append(reinterpret_cast<const char*>(piece.data()), piece.size());
    bytes.resize(job.blocks * block_size, job.opcode() == discard ? '\xff' : '\0');
    for (u64 block = 0; block < job.blocks; ++block)
        contents_[{id, job.first_block + block}] = bytes.substr(block * block_size, block_size);
}

void Model::save_cache(size_t reach, std::optional<u32> id) {
    for (auto entry = cache_.begin(); entry != cache_.end() && entry->first < reach;) {
        auto& [place, bytes] = entry->second;
        if (id && place.first != *id) {
            ++entry;
            continue;
        }
        medium_[place] = bytes;
        entry = cache_.erase(entry);
    }
}

std::string Model::peek(u32 id, u64 offset, u64 size) const {
    u64 block_size = bit(find(id)->block_order);
    std::string bytes;
    for (u64 block = offset / block_size; block * block_size < offset + size; ++block) {
        auto found = contents_.find({id, block});
        bytes += found == contents_.end() ? std::string(block_size, '\0') : found->second;
    }
    return bytes.substr(offset % block_size, size);
}

void Model::poke(u32 id, u64 offset, std::string_view whole_blocks) {
    u64 block_size = bit(find(id)->block_order);
    for (u64 done = 0; done < whole_blocks.size(); done += block_size) {
        Place place{id, (offset + done) / block_size};
        medium_[place] = contents_[place] = whole_blocks.substr(done, block_size);
    }
}

}  // namespace cairn::nvme_model
