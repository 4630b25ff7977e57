package jobfile

import (
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/transform"

	"github.com/sluice/sluice/internal/text/textfile"
)

// newSpreadsheetReader reads a file that a spreadsheet may have saved in Windows-1252,
// but only while the result reads as Western European text. It is not in package
// textfile, because charmap's tables would add 88 KB to each Lambda function.
func newSpreadsheetReader(r io.Reader) io.Reader {
	return textfile.NewFallbackReader(r, new(western).decode)
}

// maxAccents is the most characters beyond ASCII that Western text has in a
// row. Cyrillic, Greek and East Asian code pages make longer runs.
const maxAccents = 3

// western decodes a file that is either UTF-8 or Windows-1252 throughout, which is
// how Excel saves CSV. Its first character beyond ASCII says which. The decoder in
// charmap cannot be used alone, since it would garble every other code page in silence.
type western struct {
	sawUTF8, sawLegacy bool
	accents            int
	previous           rune
}

func (w *western) decode(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	for nSrc < len(src) {
		if len(src)-nSrc < utf8.UTFMax && !atEOF {
			return nDst, nSrc, transform.ErrShortSrc
		}
		if len(dst)-nDst < utf8.UTFMax {
			return nDst, nSrc, transform.ErrShortDst
		}
		c, size, err := w.next(src[nSrc:])
		if err != nil {
			return nDst, nSrc, err
		}
		nDst += utf8.EncodeRune(dst[nDst:], c)
		nSrc += size
		w.previous = c
	}
	return nDst, nSrc, nil
}

// next reads the character that starts src.
func (w *western) next(src []byte) (c rune, size int, err error) {
	c, size = utf8.DecodeRune(src)
	isUTF8 := size > 1
	switch {
	case c < utf8.RuneSelf:
		w.accents = 0
		return c, size, nil
	case isUTF8 && !w.sawLegacy:
		w.sawUTF8 = true
		return c, size, nil
	case isUTF8 || w.sawUTF8:
		return 0, 0, &textfile.Error{Message: "the file mixes UTF-8 with another encoding; save it as CSV UTF-8"}
	}

	w.sawLegacy = true
	w.accents++
	c = charmap.Windows1252.DecodeByte(src[0])
	wordContinues := len(src) > 1 && unicode.IsLetter(charmap.Windows1252.DecodeByte(src[1]))
	if w.accents > maxAccents || !plausible(w.previous, c, wordContinues) {
		message := fmt.Sprintf("byte 0x%02X is not UTF-8 and does not read as Windows-1252; "+
			"save the file as CSV UTF-8, or name its encoding", src[0])
		return 0, 0, &textfile.Error{Message: message}
	}
	return c, 1, nil
}

// plausible reports whether Western text would have c after previous. The
// accents of Mac, DOS and Central European code pages, read as Windows-1252,
// come out as capitals and symbols inside words.
func plausible(previous, c rune, wordContinues bool) bool {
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
	return !unicode.IsLetter(previous) || !wordContinues
}
