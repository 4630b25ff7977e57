package jobfile

import (
	"io"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/japanese"
	"golang.org/x/text/encoding/unicode"

	"github.com/sluice/sluice/internal/text/textfile"
)

func TestSpreadsheetEncodings(t *testing.T) {
	for _, tt := range []struct {
		saved   encoding.Encoding
		text    string
		guessed bool
	}{
		{charmap.Windows1252, "Zoë,Größe,São João,12 €,O’Neil,ÉCOLE,5 m²\n", true},
		{unicode.UTF8, "Zoë,Москва\n", true},
		{charmap.Windows1251, "Москва\n", false},
		{charmap.Windows1250, "Wałęsa\n", false},
		{charmap.Macintosh, "José\n", false},
		{charmap.CodePage850, "Köln\n", false},
		{japanese.ShiftJIS, "東京都\n", false},
	} {
		data, _ := tt.saved.NewEncoder().String(tt.text)
		got, err := io.ReadAll(newSpreadsheetReader(strings.NewReader(data)))
		if (err == nil) != tt.guessed || tt.guessed && string(got) != tt.text {
			t.Errorf("%v, guessed: %q, %v", tt.saved, got, err)
		}
		got, err = io.ReadAll(textfile.NewDecodingReader(strings.NewReader(data), tt.saved))
		if err != nil || string(got) != tt.text {
			t.Errorf("%v, named: %q, %v", tt.saved, got, err)
		}
	}
	for _, mixed := range []string{"Zoë\nZo\xeb\n", "Zo\xeb\nZoë\n"} {
		if _, err := io.ReadAll(newSpreadsheetReader(strings.NewReader(mixed))); err == nil || !strings.Contains(err.Error(), "line 2: the file mixes") {
			t.Errorf("%q: %v", mixed, err)
		}
	}
}
