// Any disk: the reader stays within it, and no sound partition reaches a table or another.
#include "services/blksvc/gpt.hpp"

#include "test/fuzz/fuzz.hpp"
#include "test/host/blksvc/gpt_image.hpp"

namespace cairn::fuzz {
namespace {

using namespace blksvc;

/// An input is a disk and then one byte of these. Without resealing, few changes pass the CRCs.
constexpr u8 large_blocks = 1, reseal_primary = 2, reseal_backup = 4, small_reads = 8;
constexpr unsigned failing_read_shift = 4;

void check(const gpt::Partition& partition, const gpt::Reader& reader, u64 disk_size,
           const std::vector<gpt::Reader::Read>& table) {
    PartitionName::Quoted quoted = partition.name.quoted();
    require(is_printable(quoted.view()), "a quoted name has no control characters");
    require(std::ranges::count(quoted.view(), '"') == 2 && quoted.view().ends_with('"'),
            "a quoted name is whole");
    if (partition.defect != gpt::Defect::none)
        return;

    auto touches = [&](const auto& other) {
        return other.size != 0 && other.offset < partition.offset + partition.size &&
               partition.offset < other.offset + other.size;
    };
    require(partition.size != 0 && fits(partition.offset, partition.size, disk_size),
            "a partition lies within the disk");
    require(std::ranges::count_if(reader.partitions(), touches) == 1, "no partitions overlap");
    require(std::ranges::none_of(table, touches), "no partition covers its table");
}

void read_disk(Bytes input) {
    if (input.empty())
        return;
    Input disk(input.begin(), input.end() - 1);
    u8 options = input.back();
    u32 block_size = options & large_blocks ? 4096 : 512;
    test::GptImage image{std::span(disk).first(align_down(disk.size(), block_size)), block_size};
    u64 size = image.bytes.size();
    if (size >= 2 * block_size && options & reseal_primary)
        image.seal(1, image.header(1));
    if (size >= 2 * block_size && options & reseal_backup)
        image.seal(image.last_block(), image.header(image.last_block()));

    std::vector<gpt::Partition> room(6);
    u64 max_read = options & small_reads ? block_size : 8192;
    gpt::Reader reader(size, block_size, max_read, room);
    std::vector<gpt::Reader::Read> table;
    for (u64 count = 1; !reader.is_done(); ++count) {
        gpt::Reader::Read read = reader.wanted();
        require(fits(read.offset, read.size, size) && read.size != 0 && read.size <= max_read &&
                    (read.offset | read.size) % block_size == 0,
                "reads are whole blocks within the disk");
        require(count <= 3 + 2 * size / block_size, "the reader comes to an end");
        table.push_back(read);
        gpt::Damage before = reader.primary_damage();
        if (count == options >> failing_read_shift)
            reader.fail();
        else
            reader.accept(Input(&disk[read.offset], &disk[read.offset] + read.size));
        if (reader.primary_damage() != before)
            table.clear();
    }
    for (const gpt::Partition& partition : reader.partitions())
        check(partition, reader, size, table);
}

std::vector<Input> seeds() {
    std::vector<Input> inputs;
    for (u8 options = 0; options < 16; ++options) {
        u64 block_size = options & large_blocks ? 4096 : 512;
        Input& input = inputs.emplace_back((options & large_blocks ? 8 : 12) * block_size);
        test::GptImage{input, block_size}.format({{u"a", 4, 4}, {u"é€😀\n", 5, 5}, {u"", 6, 7}}, 8);
        if (options & reseal_backup)
            input[block_size] = 0;
        input.push_back(options);
    }
    return inputs;
}

const Target target("gpt", read_disk, seeds, 1000);

}  // namespace
}  // namespace cairn::fuzz
