#include "kernel/boot/root.hpp"

#include "kernel/boot/boot_memory.hpp"
#include "kernel/memory/kernel_space.hpp"
#include "kernel/objects/thread.hpp"
#include "kernel/virtualization/virtualization.hpp"

#include <algorithm>
#include <cairn/elf.hpp>

namespace cairn::kernel {
namespace {

const Domain* the_root;

Result<void> map_pool_pages(Domain& root, u64 address, const void* memory, u64 size,
                            Rights rights) {
    Resource pages{kernel_space::pool().physical(memory).page(), nullptr, rights};
    pages.pinned = true;
    u64 end = align_up(address + size, page_size) / page_size;
    for (u64 page = address / page_size; page < end;) {
        u64 count = TRY(root.memory().add(page, end - page, pages))->count();
        page += count;
        pages.first += count;
    }
    return {};
}

Result<void> map_image(Domain& root, Bytes file, const elf::Program& program, u8* image, u64 base) {
    Result<void> result;
    program.for_each_segment([&](const elf::Segment64& segment) {
        u8* copy = image + (segment.address - base);
        __builtin_memcpy(copy, file.data() + segment.offset, segment.file_size);
        Rights rights = Rights::read |
                        (segment.flags & elf::may_write ? Rights::write : Rights::none) |
                        (segment.flags & elf::may_execute ? Rights::execute : Rights::none);
        if (result)
            result = map_pool_pages(root, segment.address, copy, segment.memory_size, rights);
    });
    return result;
}

Result<void> grant(Domain& root, Selector selector, Object& object, Rights rights) {
    TRY(root.capabilities().add(selector, 1,
                                {.object = &object, .rights = rights, .pinned = true}));
    return {};
}

Result<void> build_root(Bytes information, BootInfo& boot_info, Bytes file,
                        const elf::Program& program) {
    u64 base = root_image_limit, end = 0;
    program.for_each_segment([&](const elf::Segment64& segment) {
        base = std::min(base, align_down(segment.address, page_size));
        end = segment.address + segment.memory_size;
    });
    auto* image = static_cast<u8*>(kernel_space::allocate(end - std::min(base, end)));

    void* storage = kernel_space::allocate(sizeof(Quota));
    Quota& all = *new (storage) Quota(kernel_space::pool(), kernel_space::pool().free_pages());
    Domain& root =
        *TRY(Domain::create(all, all.available() - 1, virtualization::address_formats()));

    boot_info.multiboot_address = boot_info_address + align_up(sizeof(boot_info), page_size);
    TRY(map_image(root, file, program, image, base));
    TRY(map_pool_pages(root, boot_info_address, &boot_info, sizeof(boot_info), Rights::read));
    TRY(map_pool_pages(root, boot_info.multiboot_address, information.data(), information.size(),
                       Rights::read));
    TRY(root.ports().add(0, PortSpace::port_count, {.rights = Rights::read}));
    TRY(grant_physical_memory(**root.space(Space::physical), information,
                              {boot_info.reserved, boot_info.reserved_count}));

    Cpu& cpu = Cpu::local();
    Thread* thread =
        TRY(Thread::create({root, cpu, 0}, {root_message_address, 0, program.entry(), false}));
    SchedulingContext::Parameters parameters{priority_count - 1, boot_info.tsc_hz / 100, 0, 0};
    auto* context = TRY(root.quota().create<SchedulingContext>(root.quota(), cpu, parameters));
    the_root = &root;

    TRY(grant(root, root_domain, root, Domain::rights | Rights::machine));
    TRY(grant(root, root_thread, *thread, Rights::run));
    TRY(grant(root, root_sc, *context, SchedulingContext::rights));
    return context->bind(*thread);
}

}  // namespace

void create_root(Bytes information, BootInfo& boot_info) {
    auto module = first_module(information);
    if (!module)
        panic("there is no root; add the line \"module2 /cairn/root\" after the kernel's");
    Bytes file(kernel_space::boot_data({module->base}), module->size);
    auto program = elf::Program::parse(file, root_image_limit);
    if (!program)
        panic("the first module is not root, or is damaged; put \"module2 /cairn/root\" first");
    if (!build_root(information, boot_info, file, *program))
        panic("there is too little memory to start root; add some");
    shootdown::finish();
}

bool is_root(const Domain& domain) {
    return &domain == the_root;
}

}  // namespace cairn::kernel
