// INT 10h: one page of 80 by 25 characters, which the console shows.
#pragma once

#include "vmm/bios/call.hpp"
#include "vmm/bios/screen.hpp"
#include "vmm/complaints.hpp"

namespace cairn::vmm::bios {

/// The text and the cursor live in the guest's memory, as on a PC. They are shown once the guest
/// has stopped drawing, or before they would be lost, so that a menu arrives as whole lines in
/// whatever order it was drawn.
///
/// The screen shares its line with COM1. A loader that writes there itself mostly says everything
/// twice, so the screen is muted until it has had something to say alone.
class Video {
public:
    Video(GuestMemory& memory, SerialLink& line, u64 tsc_hz);

    void serve(Call& call);

    /// Due before each service, of any kind. A kernel that has taken over COM1 asks for none.
    void watch_line();

    /// Due when the guest asks for a key or gives up, since it has then said all that it had to.
    void note_pause();

    /// Finds what the guest has written straight to the text buffer.
    void note_tick();

private:
    struct Window {
        u8 top, left, bottom, right;
    };

    void set_mode(Call& call);
    void repeat_character(Call& call, std::optional<u8> colours);
    void write_string(Call& call);
    void type(Call& call, u8 character, std::optional<u8> colours);
    void put(unsigned cell, u8 character, std::optional<u8> colours);
    void scroll(Call& call, Window window, int count, u8 colours);
    void reset();
    void show_soon();
    void show_now(Call& call);

    GuestMemory& memory_;
    SerialLink& line_;
    const u64 quiet_time_;
    bool has_drawn_ = false, has_used_line_ = false;  ///< Since the last pause.
    Complaints complain{"BIOS"};
    Screen screen_{memory_};
};

}  // namespace cairn::vmm::bios
