// Two workers, one on each CPU, make random hypercalls on the same objects, and write the scripts
// from which the threads that those create make more. The seed fixes what each worker asks for;
// how the two interleave is up to the machine.
#include "test/hostile/vmm/script.hpp"

namespace cairn::test {
namespace {

constexpr unsigned number_count = unsigned(Hypercall::reset_machine) + 2;  // Last: all the others.
constexpr unsigned status_count = unsigned(Error::unsupported) + 1;

constexpr Thread second_thread{{{selectors::first_free}}};
constexpr u64 second_message = 2 * GiB;

class Worker {
public:
    Worker(u64 seed, unsigned number) : generator_(2 * seed + number, number), number_(number) {
        for (Script& script : scripts[number].each) {
            *std::rbegin(script) = generator_.reply();
            rewrite(script);
        }
    }

    void make_some(Message& message) {
        message.window = generator_.window();
        rewrite(scripts[number_].each[batches_++ % std::size(scripts->each)]);
        for (int count = 0; count < 64; ++count)
            make(generator_.request());
    }

    u64 outcomes[number_count][status_count] = {};
    std::atomic<u64> made = 0;
    u64 made_by_others = 0;

private:
    void note(Hypercall number, u64 status) {
        if (status >= status_count)
            panic("hypercall {} returned {:#x}", number, status);
        ++outcomes[std::min<u64>(u64(number), number_count - 1)][status];
    }

    void make(const Request& request);
    void rewrite(Script& script);

    Generator generator_;
    unsigned number_;
    u64 batches_ = 0;
};

std::optional<Worker> workers[2];
alignas(16) u8 second_stack[4 * page_size];

void Worker::make(const Request& request) {
    auto [first, second, third, fourth, fifth, sixth] = request.arguments;
    u64 status = hypercall(request.number, first, second, third, fourth, fifth, sixth).status;
    note(request.number, status);
    ++made;
    if (request.number != Hypercall::create_domain || status != 0)
        return;

    // With these its threads can run. The other worker may already have destroyed it.
    Domain child{{first}};
    for (Range range : {Range{Space::memory, address_of(serve_script) / page_size},
                        Range{Space::memory, address_of(scripts) / page_size, std::size(scripts)}})
        (void)child.receive(range, Space::memory, range.base, Rights::all);
    (void)child.receive(child.range(), Space::capability, selectors::domain, Rights::all);
}

/// The reply stays as it is, so that the script always has an end.
void Worker::rewrite(Script& script) {
    for (Request& request : script) {
        u32 outcome = std::atomic_ref(request.outcome).exchange(Request::not_made);
        if (outcome != Request::not_made) {
            note(Hypercall{u8(outcome >> 8)}, u8(outcome));
            ++made_by_others;
        }
        if (request.number == Hypercall::reply)
            break;
        Request fresh = generator_.request();
        ++std::atomic_ref(request.version);
        request.number = fresh.number;
        std::ranges::copy(fresh.arguments, request.arguments);
        ++std::atomic_ref(request.version);
    }
}

[[noreturn]] void run_second_worker(Message* message) {
    for (;;)
        workers[1]->make_some(*message);
}

/// A thread that runs on the spare SC can create more until the first pass has destroyed it.
void clear_playground() {
    using namespace playground;
    for (int pass = 0; pass < 2; ++pass)
        must(release({Space::capability, first_selector, selector_count - first_selector}),
             "release the selectors");
    must(release({Space::memory, first_page, user_limit / page_size - first_page}),
         "release pages");
    must(release({Space::guest, 0, guest_limit / page_size}), "release pages");
    for (u64 limit = guest_limit; !release({Space::dma, 0, limit / page_size});)
        limit /= 2;  // The IOMMU sets this space's size.
}

void report() {
    for (unsigned number = 0; number < number_count; ++number) {
        Text<max_log_line> line("outcomes of {}:", number);
        for (unsigned status = 0; status < status_count; ++status) {
            u64 sum = workers[0]->outcomes[number][status] + workers[1]->outcomes[number][status];
            if (sum)
                line.append(" {}={}", status ? describe(Error{status}) : "success", sum);
        }
        log("{}", line.view());
    }
    for (unsigned number : {0, 1})
        log("CPU {} made {} hypercalls, and its scripts at least {} more", start().host_cpu[number],
            workers[number]->made.load(), workers[number]->made_by_others);
}

}  // namespace

void make_random_hypercalls(u64 seed, u64 count) {
    must(Vcpu::create(playground::first_selector, own_domain, {start().host_cpu[0]}),
         "create a vCPU");  // The guest space's top table stays.
    // So does the DMA space's, where there is an IOMMU.
    (void)own_domain.receive({Space::memory, start().ram.address / page_size}, Space::dma, 0,
                             Rights::read);
    clear_playground();
    u64 pages_before = used_pages();

    for (unsigned number : {0, 1})
        workers[number].emplace(seed, number);
    must(Thread::create(second_thread.selector, own_domain,
                        {start().host_cpu[1], 0, u32(ThreadSlot{2}.exceptions())}, second_message,
                        address_of(std::end(second_stack)) - 8, address_of(run_second_worker)),
         "create the second worker");
    // Each makes at least a quarter, however the machine favours the other.
    for (u64 own = 0, other = 0; own + other < count || std::min(own, other) < count / 4;) {
        if (u64 now = workers[1]->made; std::exchange(other, now) == now)
            must(spare_sc.bind(second_thread), "give the second worker its SC back");
        workers[0]->make_some(*reinterpret_cast<Message*>(ThreadSlot{0}.message()));
        own = workers[0]->made;
        if (own % bit(18) == 0)
            log("so far {}", own + other);
    }
    for (Range range : {second_thread.range(), spare_sc.range()})
        must(release(range), "stop the second worker");
    clear_playground();
    report();
    log("{} pages were in use before, and {} are now", pages_before, used_pages());
    finish(Ending::powered_off);
}

}  // namespace cairn::test
