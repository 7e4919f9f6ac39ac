#include "root/supervisor.hpp"

#include "root/hardware_report.hpp"

namespace cairn::root {

ExitStatus Supervisor::run(const ModuleList& list, const Power& power) {
    bool refused = false;
    list.for_each_problem([&](size_t module, const Problem& problem) {
        log("module {}: {}", module, problem.message);
        refused = true;
    });
    add_guests(list);
    if (guests_.empty())
        return ExitStatus::refused;
    add_services(list);
    if (!terminal_.open())
        return ExitStatus::refused;
    terminal_.board().publish([&](SystemStatus& status) { devices_.describe(status); });
    open_services(list);
    for (auto& guest : guests_)
        guest->open();

    WallClock clock = read_wall_clock();
    if (!clock.unix_seconds)
        log("the RTC holds no date, so guests get a wrong one; set it in the firmware");
    power.listen();

    for (u64 due = 0; has_work();) {
        auto signals = events.down(due == never ? never : milliseconds(due), DownFlags::drain);
        if (signals && power.take_press(*signals)) {
            log("the power button was pressed");
            shut_down(Verb::poweroff);
        }
        serve_requests();
        due = terminal_.supervise();
        if (!terminal_.life().is_alive() && due == never && !shutdown_)  // Root has given up.
            shut_down(Verb::poweroff);
        due = std::min(due, screen_ ? screen_->supervise() : never);
        due = std::min(due, devices_.report_faults());
        due = std::min(due, drivers_.supervise());
        due = std::min(due, storage_.supervise());
        due = std::min(due, networks_.supervise());
        for (auto& guest : guests_)
            due = std::min(due, guest->supervise(clock));
        terminal_.board().publish([&](SystemStatus& status) { describe(status); });
    }

    storage_.shut_down();
    networks_.shut_down();
    drivers_.shut_down();

    // The console sends answers before root's lines, so this one's drain waits for them too.
    terminal_.board().publish([](SystemStatus& status) { status.summary.is_final = true; });
    if (shutdown_)
        log("all guests are down");
    terminal_.close();
    ExitStatus status = exit_status();
    return refused && status == ExitStatus::success ? ExitStatus::refused : status;
}

ExitStatus Supervisor::exit_status() const {
    bool crashed = false, refused = false;
    auto count = [&](const Lifecycle& life) {
        crashed |= life.crashes() != 0;
        refused |= life.state() == RunState::refused;
    };
    count(terminal_.life());
    for (const auto& guest : guests_)
        count(guest->life());
    for (const Service* service : services_)
        count(service->life());
    return crashed ? ExitStatus::crashed : refused ? ExitStatus::refused : ExitStatus::success;
}

void Supervisor::add_services(const ModuleList& list) {
    static_assert(max_controllers + 2 + max_net_services <= max_services);
    drivers_.match(memory_, terminal_, devices_, list);
    storage_.add_service(list, drivers_.all().size());
    networks_.add_services(list, drivers_.all().size());
    size_t count = 0;
    for (auto& driver : drivers_.all())
        service_slots_[count++] = &driver->service();
    if (storage_.service())
        service_slots_[count++] = storage_.service();
    networks_.for_each_service([&](Service& service) { service_slots_[count++] = &service; });
    if (size_t module = list.find(Role::screen); module && boot_info().console.screen.address)
        service_slots_[count++] = &screen_.emplace(memory_, terminal_, module).service();
    services_ = {service_slots_, count};
}

void Supervisor::open_services(const ModuleList& list) {
    if (screen_)
        screen_->open();
    size_t peers = services_.size() - screen_.has_value();  // The screen has a share of its own.
    for (auto& driver : drivers_.all()) {
        bool is_disk = driver->module().serves == Protocol::block;
        driver->open(list.modules()[0].allows_no_iommu,
                     is_disk ? storage_.table_pages() : Networks::table_pages, peers);
    }
    storage_.open(drivers_, peers);
    networks_.open(drivers_, peers);
}

void Supervisor::add_guests(const ModuleList& list) {
    for (Role role : {Role::guest, Role::component}) {  // As ConsoleStart has them.
        for (size_t number = 0; number < list.modules().size(); ++number) {
            const Module& module = list.modules()[number];
            if (module.role != role || module.problem)
                continue;
            guests_ = std::span(slots_, guests_.size() + 1);
            guests_.back().emplace(memory_, terminal_, devices_, storage_, networks_, module,
                                   number);
        }
    }

    bool shares_cores = list.modules()[0].allows_shared_cores;
    Placer placer = make_placer(shares_cores);
    log_speculation(boot_info(), placer.core_count(), shares_cores);
    for (bool names_cpus : {true, false}) {
        for (auto& guest : guests_) {
            if ((guest->module().host_cpu_count != 0) == names_cpus)
                guest->place(placer);
        }
    }
}

bool Supervisor::any_guest_is(RunState state) const {
    return std::ranges::any_of(guests_,
                               [&](auto& guest) { return guest->life().state() == state; });
}

bool Supervisor::has_work() const {
    return any_guest_is(RunState::running) || any_guest_is(RunState::stopping) ||
           any_guest_is(RunState::waiting) || (any_guest_is(RunState::stopped) && !shutdown_);
}

// Requests.

void Supervisor::serve_requests() {
    for (unsigned line = 0; line < management_lines; ++line) {
        auto request = Board::take_request(line);
        if (!request)
            continue;
        Verdict verdict = carry_out(*request);
        terminal_.board().publish([&](SystemStatus& status) {
            describe(status);
            if (request->verb == Verb::measure)
                measure(status);
            u64 starts =
                verdict == Verdict::accepted ? status.components[request->component].starts : 0;
            status.summary.answers[line] = {request->sequence, verdict, starts};
        });
    }
}

Verdict Supervisor::carry_out(ManagementRequest request) {
    Verb verb = request.verb;
    size_t guest_end = ConsoleStart::first_guest + guests_.size();
    if (verb > Verb::poweroff || request.component >= guest_end + services_.size())
        return Verdict::malformed;
    if (verb == Verb::measure)
        return Verdict::accepted;
    if (verb == Verb::reboot || verb == Verb::poweroff) {
        shut_down(verb);
        return Verdict::accepted;
    }
    if (request.component < ConsoleStart::first_guest || request.component >= guest_end) {
        if (request.component == ConsoleStart::root ||
            (verb != Verb::kill && verb != Verb::restart))
            return Verdict::not_a_guest;
        if (request.component >= guest_end)
            services_[request.component - guest_end]->restart();
        else
            terminal_.kill(request.component);
        return Verdict::accepted;
    }
    if (shutdown_ && (verb == Verb::start || verb == Verb::restart))
        return Verdict::shutting_down;
    guests_[request.component - ConsoleStart::first_guest]->command(verb);
    return Verdict::accepted;
}

void Supervisor::shut_down(Verb verb) {
    shutdown_ = verb;
    for (auto& guest : guests_)
        guest->command(Verb::stop);
}

// The status.

void Supervisor::describe(SystemStatus& status) const {
    status.components[ConsoleStart::root].starts = 1;
    for (u32 service : {ConsoleStart::serial, console_component})
        terminal_.describe(service, status.components[service]);
    for (size_t index = 0; index < guests_.size(); ++index)
        guests_[index]->describe(status.components[ConsoleStart::first_guest + index]);
    for (const Service* service : services_)
        service->describe(status.components[service->client()]);
}

void Supervisor::measure(SystemStatus& status) const {
    for (u32 service : {ConsoleStart::serial, console_component})
        status.components[service].usage = terminal_.usage(service);
    for (size_t index = 0; index < guests_.size(); ++index)
        status.components[ConsoleStart::first_guest + index].usage = guests_[index]->usage();
    for (const Service* service : services_)
        status.components[service->client()].usage = service->process().usage();

    u64 time = 0;
    for (SchedulingContext context : own_time_)
        time += must(context.usage(), "query root's SC").time;
    status.components[ConsoleStart::root].usage = {
        .uptime_us = to_microseconds(read_tsc() - started_at_), .cpu_us = to_microseconds(time)};
    auto [used_pages, limit_pages] = must(machine_domain.usage(), "query root's PD");
    status.summary.free_memory = memory_.free_bytes();
    status.summary.free_kernel_memory = (limit_pages - used_pages) * page_size;
}

}  // namespace cairn::root
