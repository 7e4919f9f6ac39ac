/* The glyphs that screen.hpp declares. The build makes their file, and names it in FONT. */
    .section .rodata.font, "a"
    .global font
font:
    .incbin FONT
