package textfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
)

// A decoder reads the character that starts src, and says how many bytes it
// took. Unlike those of x/text, it never puts U+FFFD in place of a fault.
type decoder func(src []byte, previous rune) (c rune, size int, err error)

var (
	errNUL   = errors.New("a NUL character: the file is not text, or mixes encodings; save it as UTF-8")
	errUTF16 = errors.New("broken UTF-16: the file is cut short or mixes encodings; save it as UTF-8")
	errUTF32 = errors.New("broken UTF-32: the file is cut short or mixes encodings; save it as UTF-8")
)

// binaryKind names the formats that people mistake for text.
func binaryKind(head []byte) string {
	switch {
	case bytes.HasPrefix(head, []byte("PK\x03\x04")):
		return "a workbook or a zip archive, not text; save it as CSV or unpack it"
	case bytes.HasPrefix(head, []byte("\xd0\xcf\x11\xe0")):
		return "a workbook, not text; save it as CSV"
	case bytes.HasPrefix(head, []byte("\x1f\x8b")):
		return "a gzip archive, not text; unpack it"
	}
	return ""
}

// recognise picks a decoder by the byte order mark or, failing that, by where
// the zero bytes fall: in a wide encoding every ASCII character has some.
func recognise(head []byte, fallback decoder) decoder {
	var zeros [4]int
	for i, b := range head {
		if b == 0 {
			zeros[i%4]++
		}
	}
	starts := func(mark string) bool { return bytes.HasPrefix(head, []byte(mark)) }
	units := len(head) / 4
	even := zeros[0] + zeros[2]
	odd := zeros[1] + zeros[3]
	switch {
	case starts("\xef\xbb\xbf"):
		return decodeUTF8
	case starts("\xff\xfe\x00\x00"):
		return utf32Decoder(binary.LittleEndian)
	case starts("\x00\x00\xfe\xff"):
		return utf32Decoder(binary.BigEndian)
	case starts("\xff\xfe"):
		return utf16Decoder(binary.LittleEndian)
	case starts("\xfe\xff"):
		return utf16Decoder(binary.BigEndian)
	case even+odd <= len(head)/16:
		return fallback // too few to be anything but strays
	case zeros[3] >= units && zeros[2] > units/2:
		return utf32Decoder(binary.LittleEndian)
	case zeros[0] >= units && zeros[1] > units/2:
		return utf32Decoder(binary.BigEndian)
	case odd > even:
		return utf16Decoder(binary.LittleEndian)
	default:
		return utf16Decoder(binary.BigEndian)
	}
}

func decodeUTF8(src []byte, _ rune) (rune, int, error) {
	c, size := utf8.DecodeRune(src)
	if c == utf8.RuneError && size == 1 {
		return 0, 0, fmt.Errorf("byte 0x%02X is not UTF-8; save the file with UTF-8 as its encoding", src[0])
	}
	return c, size, nil
}

// decodeConverted reads what an x/text decoder wrote, in which U+FFFD marks a fault.
func decodeConverted(src []byte, _ rune) (rune, int, error) {
	c, size := utf8.DecodeRune(src)
	if c == utf8.RuneError {
		return 0, 0, errors.New("the text is not in the encoding that was named")
	}
	return c, size, nil
}

func utf16Decoder(order binary.ByteOrder) decoder {
	return func(src []byte, _ rune) (rune, int, error) {
		if len(src) < 2 {
			return 0, 0, errUTF16
		}
		c := rune(order.Uint16(src))
		if !utf16.IsSurrogate(c) {
			return c, 2, nil
		}
		if len(src) >= 4 {
			c = utf16.DecodeRune(c, rune(order.Uint16(src[2:])))
			if c != utf8.RuneError {
				return c, 4, nil
			}
		}
		return 0, 0, errUTF16
	}
}

func utf32Decoder(order binary.ByteOrder) decoder {
	return func(src []byte, _ rune) (rune, int, error) {
		if len(src) < 4 || !utf8.ValidRune(rune(order.Uint32(src))) {
			return 0, 0, errUTF32
		}
		return rune(order.Uint32(src)), 4, nil
	}
}

// maxAccents is the most characters beyond ASCII that Western text has in a
// row. Cyrillic, Greek and East Asian code pages make longer runs.
const maxAccents = 3

// western decodes a file that is either UTF-8 or Windows-1252 throughout. Its
// first character beyond ASCII says which.
type western struct {
	sawUTF8, sawLegacy bool
	accents            int
}

func (w *western) decode(src []byte, previous rune) (rune, int, error) {
	c, size, err := decodeUTF8(src, previous)
	switch {
	case src[0] < utf8.RuneSelf:
		w.accents = 0
		return c, size, nil
	case err == nil && !w.sawLegacy:
		w.sawUTF8 = true
		return c, size, nil
	case err == nil || w.sawUTF8:
		return 0, 0, errors.New("the file mixes UTF-8 with another encoding; save it as CSV UTF-8")
	}
	w.sawLegacy = true
	w.accents++
	c = charmap.Windows1252.DecodeByte(src[0])
	letterFollows := len(src) > 1 && unicode.IsLetter(charmap.Windows1252.DecodeByte(src[1]))
	if w.accents > maxAccents || !plausible(previous, c, letterFollows) {
		return 0, 0, fmt.Errorf("byte 0x%02X is not UTF-8 and does not read as Windows-1252; save the file as CSV UTF-8, or name its encoding", src[0])
	}
	return c, 1, nil
}

// plausible reports whether Western text would have c after previous. The
// accents of Mac, DOS and Central European code pages, read as Windows-1252,
// come out as capitals and symbols inside words.
func plausible(previous, c rune, letterFollows bool) bool {
	switch {
	case c == utf8.RuneError || unicode.IsControl(c):
		return false
	case unicode.IsUpper(c):
		return !unicode.IsLower(previous)
	case strings.ContainsRune("‚ƒ„†‡ˆ‹", c):
		return !unicode.IsLetter(previous)
	case unicode.IsLetter(c) || strings.ContainsRune("’‘´–—…·•×®™°\u00a0\u00ad", c):
		return true
	}
	return !unicode.IsLetter(previous) || !letterFollows
}
