#include "root/storage.hpp"

#include "root/machine.hpp"

namespace cairn::root {
namespace {

constexpr u64 sector_size = 512;

// A VMM has each disk's channel, its window and, between gaps, its storage. Blksvc has those of RAM
// disks, and their images, which lie below 4 GiB.
constexpr u64 vmm_stride =
    sizeof(block::Channel) + disk_window_size + GuestDisk::storage_size + 2 * page_size;
constexpr u64 scratch_address = 0x5000'0000, window_area = 4 * GiB, image_area = 8 * GiB;

/// Controllers get a guest's RAM by way of this mapping in root, so that releasing it takes the RAM
/// from them and from nobody else.
Range staged(PhysicalRange pages) {
    return {Space::memory, (staging_window + pages.base) / page_size, pages.size / page_size};
}

PhysicalRange cut_off(PhysicalRange& rest, u64 size) {
    return {std::exchange(rest, {rest.base + size, rest.size - size}).base, size};
}

}  // namespace

// Setting up.

Storage::Disks Storage::add_guest(const Module& guest, u32 client) {
    Disks disks{disk_count_, guest.disk_count};
    for (const Module::Disk& settings : std::span(guest.disks, guest.disk_count))
        disks_[disk_count_++] = {&guest, &settings, client};
    return disks;
}

void Storage::add_service(const ModuleList& list, size_t driver_count) {
    size_t module = list.find(Role::blksvc);
    if (!module || !disk_count_)
        return;
    u64 quota_pages = 48 + 2 * driver_count;
    for (const Disk& disk : all_disks()) {
        u64 image_size = disk.settings->file ? memory_.module(disk.settings->file).size : 0;
        quota_pages += 6 + image_size / large_page_size;
    }
    service_.emplace(
        memory_, terminal_,
        Service::Settings{Text<max_name_length>("blksvc"), "blksvc", module, quota_pages});
}

/// An IOMMU need not have large pages.
u64 Storage::table_pages() const {
    u64 pages = 0;
    for (const Disk& disk : std::span(disks_, disk_count_))
        pages += 4 + (disk.settings->is_direct ? 32 + disk.guest->memory / (2 * MiB - 8 * KiB) : 0);
    return pages;
}

void Storage::open(Drivers& drivers, size_t service_count) {
    if (!service_)
        return;
    for (auto& driver : drivers.all()) {
        if (driver->is_open() && driver->module().serves == Protocol::block)
            controllers_[controller_count_++] = &*driver;
    }
    auto created = create_lasting_parts(service_count);
    is_open_ = created.has_value();
    if (!is_open_)
        service_->refuse(explain(created.error()));
}

Result<void> Storage::create_lasting_parts(size_t service_count) {
    u64 control_size = offsetof(BlockControl, disks) + disk_count_ * sizeof(BlockControl::Disk);
    service_->open(TRY(memory_.take(control_size)), service_count);

    // Only blksvc knows which controller has a partition, so each of them gets all these windows.
    auto partitions =
        std::ranges::count(all_disks(), 0U, [](Disk& disk) { return disk.settings->file; });
    PhysicalRange windows =
        TRY(memory_.take(BlockStart::scratch_size + u64(partitions) * disk_window_size));
    for (size_t number = 0; number < controller_count_; ++number) {
        controller_channels_[number] = TRY(memory_.take(sizeof(block::Channel)));
        TRY(controllers_[number]->serve(
            {controller_channels_[number], windows, service_->wakeup()}));
    }
    scratch_ = cut_off(windows, BlockStart::scratch_size);
    for (Disk& disk : all_disks())
        TRY(create_disk(disk, windows));
    return {};
}

Result<void> Storage::create_disk(Disk& disk, PhysicalRange& windows) {
    u16 longest_boot = 0;
    for (Driver* controller : controllers())
        longest_boot = std::max(longest_boot, controller->service().boot_seconds());
    disk.lease.bind(service_->control<BlockControl>().disks[&disk - disks_].link, longest_boot);
    disk.channel = TRY(memory_.take(sizeof(block::Channel)));
    disk.window = disk.settings->file ? TRY(memory_.take(disk_window_size))
                                      : cut_off(windows, disk_window_size);
    if (disk.settings->file && !disk.settings->read_only) {
        PhysicalRange file = memory_.module(disk.settings->file);
        disk.copy = TRY(memory_.take(file.size));
        std::ranges::copy(Memory::view(file), Memory::view(disk.copy).begin());
    }
    return {};
}

// Blksvc.

u64 Storage::supervise() {
    if (!is_open_) {
        if (service_ && service_->is_due())
            service_->refuse("its disks could not be set up at boot");
        return never;
    }
    for (size_t number = 0; number < controller_count_; ++number) {
        u32 is_gone = controllers_[number]->is_gone();
        if (service_->control<BlockControl>().is_gone[number].exchange(is_gone) != is_gone)
            service_->signal();
    }

    auto is_overdue = [](const Disk& disk) { return disk.lease.is_overdue(); };
    if (service_->watch(std::ranges::any_of(all_disks(), is_overdue))) {
        for (Driver* controller : controllers()) {
            controller->lease().end();
            controller->service().signal();
        }
    }
    if (!service_->is_due())
        return service_->due();
    if (!controllers_are_idle())
        return now_ms() + poll_interval_ms;

    if (service_->start(
            [&](Process& process, ServiceStart common) { return furnish(process, common); }))
        log("blksvc: started");
    return service_->due();
}

/// Whether blksvc is down, and nothing that it has asked for can still run.
bool Storage::controllers_are_idle() {
    return std::ranges::all_of(controllers(),
                               [](Driver* controller) {
                                   return !controller->lease().has_client() &&
                                          (controller->lease().is_settled() ||
                                           controller->is_gone());
                               }) &&
           !service_->life().is_alive();
}

Result<void> Storage::furnish(Process& process, ServiceStart common) {
    BlockStart& start = *TRY(process.map_start_info<BlockStart>());
    start.service = common;
    start.controller_count = u16(controller_count_);
    start.disk_count = u16(disk_count_);
    start.scratch = {{scratch_address, scratch_.size}, scratch_.base};
    TRY(process.map_shared(scratch_address, scratch_, read_write));
    if (u64 size = controller_count_ * BlockStart::storage_per_controller)
        TRY(process.map_private(BlockStart::storage_address, size, read_write));

    for (size_t number = 0; number < controller_count_; ++number) {
        Service& driver = controllers_[number]->service();
        start.controller_names[number] = Name::of(driver.name());
        start.boot_seconds[number] = driver.boot_seconds();
        TRY(process.map_shared(BlockStart::controller_channel(number), controller_channels_[number],
                               read_write));
        TRY(process.grant(driver.wakeup(), BlockStart::controllers + number, Rights::up,
                          block_badge));
    }
    for (Disk& disk : all_disks())
        TRY(furnish_disk(process, disk, start.disks[&disk - disks_]));

    // Nothing fails from here on. All controllers' leases begin and end together.
    for (Driver* controller : controllers()) {
        start.client_life = controller->lease().next_life();
        controller->lease().begin();
        controller->service().signal();
    }
    return {};
}

Result<void> Storage::furnish_disk(Process& process, Disk& disk, BlockStart::Disk& start) {
    const Module::Disk& settings = *disk.settings;
    u64 number = u64(&disk - disks_);
    disk.lease.renew();
    show_ram(disk);
    start.guest = Name::of(disk.guest->name);
    start.window = {{0, disk.window.size}, disk.window.base};
    start.read_only = settings.read_only;
    start.is_direct = settings.is_direct;
    start.iops = settings.iops;
    start.bytes_per_second = settings.bytes_per_second;
    TRY(process.map_shared(BlockStart::disk_channel(number), disk.channel, read_write));
    TRY(process.grant(terminal_.wakeup(disk.client), selectors::clients + number, Rights::up,
                      block_badge));
    if (!settings.file) {
        settings.name.view().copy(start.partition, max_partition_name);
        return {};
    }

    start.window.cpu.address = window_area + number * disk_window_size;
    TRY(process.map_shared(start.window.cpu.address, disk.window, read_write));
    PhysicalRange file = memory_.module(settings.file);
    start.image = {image_area + number * 4 * GiB, align_up(file.size, sector_size)};
    return settings.read_only ? process.map_constant(start.image.address, file, Rights::read)
                              : process.map_shared(start.image.address, disk.copy, read_write);
}

void Storage::shut_down() {
    if (!is_open_)
        return;
    service_->destroy();
    for (Driver* controller : controllers())
        controller->lease().end();
}

// Guests.

Result<void> Storage::connect(Disks disks, Process& vmm, GuestStart& start) {
    bool is_exposed = false;
    for (Disk& disk : span_of(disks)) {
        u64 channel = link_address + start.disk_count * vmm_stride;
        GuestDisk& given = start.disks[start.disk_count++];
        given = {.channel = {channel, disk.channel.size},
                 .window = {channel + disk.channel.size, disk.window.size},
                 .storage = {channel + vmm_stride - page_size - GuestDisk::storage_size,
                             GuestDisk::storage_size},
                 .life = disk.lease.next_life(),
                 .is_direct = disk.settings->is_direct,
                 .bus = disk.settings->bus};
        disk.settings->name.view().copy(given.serial, 20);
        std::ranges::fill(Memory::view(disk.window), 0);
        TRY(vmm.map_shared(given.channel.address, disk.channel, read_write));
        TRY(vmm.map_shared(given.window.address, disk.window, read_write));
        TRY(vmm.map_private(given.storage.address, given.storage.size, read_write));
        if (given.is_direct) {
            disk.ram = vmm.ram();
            if (!std::exchange(is_exposed, true))
                TRY(expose(disk.ram));
        }
    }
    return disks.count ? vmm.grant(service_->wakeup(), selectors::block, Rights::up,
                                   client_badge(disks.first))
                       : Result<void>();
}

Result<void> Storage::expose(std::span<const PhysicalRange> ram) {
    for (PhysicalRange extent : ram) {
        TRY(map(machine_domain, staging_window + extent.base, extent, read_write));
        for (Driver* controller : controllers())
            TRY(controller->allow(staged(extent), extent));
    }
    return {};
}

void Storage::show_ram(const Disk& disk) {
    static_assert(Process::max_extents <= BlockControl::max_extents);
    BlockControl::Disk& shown = service_->control<BlockControl>().disks[&disk - disks_];
    shown.extent_count = disk.ram.size();
    std::ranges::copy(disk.ram, shown.extents);
}

void Storage::begin(Disks disks) {
    for (Disk& disk : span_of(disks)) {
        show_ram(disk);
        disk.lease.begin();
        service_->signal();
    }
}

void Storage::end(Disks disks) {
    for (Disk& disk : span_of(disks)) {
        if (disk.lease.end())
            service_->signal();
    }
}

bool Storage::is_settled(Disks disks) {
    return std::ranges::all_of(span_of(disks),
                               [](auto& disk) { return disk.lease.is_settled(); }) ||
           controllers_are_idle();
}

void Storage::withdraw(Disks disks) {
    for (Disk& disk : span_of(disks)) {
        for (PhysicalRange extent : std::exchange(disk.ram, {}))
            must(release(staged(extent)), "take a guest's RAM from the disk controllers");
    }
}

}  // namespace cairn::root
