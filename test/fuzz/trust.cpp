// A hostile cairn.ko against the trust device, while a disk and an entropy source write to the RAM.
// Whatever it does, a trusted process has only files that are listed, and that it cannot write.
#include "test/fuzz/fuzz.hpp"
#include "test/host/virtio/trust_rig.hpp"

namespace cairn::fuzz {
namespace {

using namespace vmm::test;

class Script : Choices {
public:
    explicit Script(Bytes input) : Choices(input) {
        for (size_t index = 0; index < inodes_.size(); ++index)
            inodes_[index] = vault_.load(*files_[index], u32(280 + 4 * index));
    }

    void play() {
        while (!is_over()) {
            step();
            check();
        }
        recover();
    }

private:
    u64 mostly(u64 usual) { return below(16) == 15 ? any() : usual; }
    auto& any_of(auto& all) { return all[below(std::size(all))]; }

    /// Few enough that files share them, at the ends of both halves of the RAM.
    u32 frame() { return u32(below(2) ? 272 + below(240) : 4 * GiB / page_size + below(64)); }

    u32 process() {
        auto some = std::next(held_.begin(), ptrdiff_t(below(held_.size() + 1)));
        return some == held_.end() ? u32(mostly(0)) : some->first;
    }

    void load() {
        const File& file = *any_of(files_);
        Frames frames(file.pages());
        std::ranges::generate(frames, [&] { return frame(); });
        any_of(inodes_) = vault_.load(file, frames);
    }

    /// Notes each file that the answer gives to a process.
    void command() {
        constexpr u32 verbs[] = {CAIRN_EXECUTE, CAIRN_EXECUTE,  CAIRN_MAP, CAIRN_MAP,
                                 CAIRN_FORK,    CAIRN_DISTRUST, CAIRN_EXIT};
        const Inode& inode = any_of(inodes_);
        cairn_command sent = vault_.command_for(inode, u32(mostly(any_of(verbs))), process());
        sent.reason = u32(below(8));
        sent.file_size = mostly(sent.file_size);
        sent.frames = mostly(sent.frames);
        if (below(8) == 7)
            std::ranges::fill(sent.path, char(below(256)));

        cairn_command answer = vault_.send(sent);
        for (u64 repeats = below(4); repeats != 0 && answer.status == CAIRN_AGAIN; --repeats)
            answer = vault_.send(sent);
        require(answer.status <= CAIRN_MALFORMED, "each command is answered");
        if (answer.status != CAIRN_DONE)
            return;
        if (sent.verb == CAIRN_FORK)
            held_[answer.process] = held_.at(sent.process);
        if (sent.verb == CAIRN_EXECUTE || sent.verb == CAIRN_MAP)
            held_[answer.process].push_back(named_by(sent));
    }

    Inode named_by(const cairn_command& command) {
        Frames frames(align_up(command.file_size, page_size) / page_size);
        for (size_t page = 0; page < frames.size(); ++page)
            frames[page] = vault_.peek<u32>(command.frames + page * sizeof(u32));
        return {"", command.file_size, frames};
    }

    /// As a vCPU does, which exits only where the nested page tables tell it to.
    void store() {
        u64 address = frame() * page_size + below(page_size);
        if (!vault_.is_writable(address / page_size))
            vault_.memory.announce_write({address}, 1);
        require(vault_.is_writable(address / page_size), "a write happens in the end");
        vault_.poke(address, u8(below(256)));
    }

    /// A command at a wild address could name a file that `held_` has no record of.
    void touch_registers() {
        u16 offset = u16(below(32)), port = vault_.registers + offset;
        unsigned size = 1 << below(3);
        vault_.chipset.read_port(port, size);
        if (offset != CAIRN_REGISTER_COMMAND)
            vault_.chipset.write_port(port, size, u32(bits(mostly(below(2)), 8 * size - 1, 0)));
        else
            vault_.write(CAIRN_REGISTER_COMMAND, u32(mostly(0)) | 1 << 21);
    }

    void step() {
        switch (below(16)) {
        case 0: return load();
        case 1: any_of(any_of(inodes_).frames) = u32(mostly(frame())); return;
        case 2: return store();
        case 3: return touch_registers();
        case 4:
            vault_.shared->requests.produced.index = u32(mostly(below(256)));
            return vault_.device.advance(vault_.now += below(200'000));
        case 5:
            vault_.run();
            vault_.disk_driver.start();
            return vault_.start_reading({frame() * page_size, u32(512 << below(6))},
                                        frame() * page_size);
        case 6: return vault_.run();
        case 7:
            vault_.entropy_driver.start();
            return vault_.entropy_driver.send({{frame() * page_size, 16, Descriptor::writable}});
        default: return command();
        }
    }

    bool is_as_measured(const Inode& inode, const File& file) {
        const u8* page = file.padded.data();
        return inode.size == file.size && std::ranges::all_of(inode.frames, [&](u32 number) {
                   return !vault_.is_writable(number) &&
                          std::memcmp(vault_.at(number * page_size, page_size).data(),
                                      std::exchange(page, page + page_size), page_size) == 0;
               });
    }

    void check() {
        std::erase_if(held_, [&](const auto& each) { return !vault_.program_of(each.first); });
        require(CAIRN_MAX_PROCESSES - held_.size() ==
                    size_t(std::ranges::count(vault_.verdicts->processes, 0)),
                "only a command makes a process trusted");
        for (const auto& [number, inodes] : held_) {
            const auto& listed = programs_.at(*vault_.program_of(number));
            for (const Inode& inode : inodes) {
                auto is_it = [&](const File* file) { return is_as_measured(inode, *file); };
                require(std::ranges::any_of(listed, is_it), "a file is listed and read-only");
            }
        }
    }

    void recover() {
        vault_.run();
        vault_.write(CAIRN_REGISTER_RESET, 0);
        u32 number = vault_.execute(vault_.load(vault_.ssh, 100));
        require(vault_.program_of(number) == 1U, "a program is trusted after a reset");
    }

    Vault vault_;
    const File* const files_[5] = {&vault_.curl, &vault_.old_curl, &vault_.ssh, &vault_.libssl,
                                   &vault_.libc};
    const std::vector<std::vector<const File*>> programs_ = {
        {&vault_.curl, &vault_.old_curl, &vault_.libssl, &vault_.libc},
        {&vault_.ssh, &vault_.libc}};
    std::array<Inode, 5> inodes_;
    std::map<u32, std::vector<Inode>> held_;  ///< By each trusted process.
};

const Target target("trust", play<Script>, noise<32, 1024>);

}  // namespace
}  // namespace cairn::fuzz
