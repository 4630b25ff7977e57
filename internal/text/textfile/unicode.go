package textfile

import (
	"bytes"
	"errors"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

var (
	decodeUTF16LE = strict("UTF-16", unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM))
	decodeUTF16BE = strict("UTF-16", unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM))
	decodeUTF32LE = strict("UTF-32", utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM))
	decodeUTF32BE = strict("UTF-32", utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM))
)

// recognise picks a decoder by the byte order mark or, failing that, by where the
// zero bytes fall: in UTF-16 and UTF-32 every ASCII character has some.
// [unicode.BOMOverride] will not do, since it needs a mark and reads UTF-32 as UTF-16.
func recognise(head []byte, fallback Decoder) (Decoder, error) {
	var zeros [4]int
	for i, b := range head {
		if b == 0 {
			zeros[i%4]++
		}
	}
	units := len(head) / 4
	even := zeros[0] + zeros[2]
	odd := zeros[1] + zeros[3]

	starts := func(mark string) bool { return bytes.HasPrefix(head, []byte(mark)) }
	switch {
	case starts("PK\x03\x04"):
		return nil, refuse("this is a workbook or a zip archive, not text; save it as CSV or unpack it")
	case starts("\xd0\xcf\x11\xe0"):
		return nil, refuse("this is a workbook, not text; save it as CSV")
	case starts("\x1f\x8b"):
		return nil, refuse("this is a gzip archive, not text; unpack it")
	case starts("\xef\xbb\xbf"):
		return decodeUTF8, nil
	case starts("\xff\xfe\x00\x00"):
		return decodeUTF32LE, nil
	case starts("\x00\x00\xfe\xff"):
		return decodeUTF32BE, nil
	case starts("\xff\xfe"):
		return decodeUTF16LE, nil
	case starts("\xfe\xff"):
		return decodeUTF16BE, nil
	case even+odd <= len(head)/16:
		return fallback, nil // So few zeros can only be strays.
	case zeros[3] >= units && zeros[2] > units/2:
		return decodeUTF32LE, nil
	case zeros[0] >= units && zeros[1] > units/2:
		return decodeUTF32BE, nil
	case odd > even:
		return decodeUTF16LE, nil
	}
	return decodeUTF16BE, nil
}

func decodeUTF8(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	nDst, nSrc, err = encoding.UTF8Validator.Transform(dst, src, atEOF)
	if errors.Is(err, encoding.ErrInvalidUTF8) {
		err = refuse("byte 0x%02X is not UTF-8; save the file with UTF-8 as its encoding", src[nSrc])
	}
	return nDst, nSrc, err
}

// refuseReplacements reads what a legacy decoder wrote, in which U+FFFD marks damage.
func refuseReplacements(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	nDst, nSrc, err = decodeUTF8(dst, src, atEOF)
	damage := bytes.IndexRune(dst[:nDst], utf8.RuneError)
	if damage >= 0 {
		return damage, damage, refuse("the text is not in the encoding that was named")
	}
	return nDst, nSrc, err
}

// strict returns e's decoder, made to refuse damage. A Unicode file may hold a U+FFFD
// of its own, so damage is found by encoding the text again and comparing the bytes.
func strict(name string, e encoding.Encoding) Decoder {
	return func(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
		nDst, nSrc, err = e.NewDecoder().Transform(dst, src, atEOF)
		again, _ := e.NewEncoder().Bytes(dst[:nDst]) // Unicode can encode every character.
		if bytes.Equal(again, src[:nSrc]) {
			return nDst, nSrc, err
		}
		intact := 0
		for intact < min(len(again), nSrc) && again[intact] == src[intact] {
			intact++
		}
		nDst, nSrc, _ = e.NewDecoder().Transform(dst, src[:intact], false)
		return nDst, nSrc, refuse("broken %s: the file is cut short or mixes encodings; save it as UTF-8", name)
	}
}
