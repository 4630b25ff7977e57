package job

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
)

func TestAnyReplyCanBeReadBack(t *testing.T) {
	nest := func(open, closing string, n int) string {
		return strings.Repeat(open, n) + "1" + strings.Repeat(closing, n)
	}
	for _, c := range []struct {
		reply  string
		asJSON bool
	}{
		{nest("[", "]", maxReplyDepth), true},
		{nest("[", "]", maxReplyDepth+1), false},
		{nest(`{"a":`, "}", 9999), false},
		{nest(`["]\\",`, "]", 10_000), false},
		{`"\"` + strings.Repeat("[", 20_000) + `"`, true},
		{"[" + strings.Repeat("[],", 20_000) + "1]", true},
	} {
		var stored, read Result
		stored.SetBody([]byte(c.reply), false)
		err := json.Unmarshal(stored.JSON(), &read)
		got := string(read.Body)
		if !c.asJSON && err == nil {
			err = json.Unmarshal(read.Body, &got)
		}
		if err != nil || got != c.reply || read.Truncated {
			t.Errorf("%.20s… came back as %.20s…, %v", c.reply, got, err)
		}
	}
}

func TestAReplyOfControlCharactersDoesNotSwell(t *testing.T) {
	reply := bytes.Repeat([]byte{1}, 1<<20)
	var r Result
	r.SetBody(reply, false)
	if size := len(r.JSON()); size > 2*len(reply) || !bytes.Equal(r.BodyBase64, reply) {
		t.Errorf("a result of %d bytes, with %d of the reply", size, len(r.BodyBase64))
	}
}

func TestALargeResultIsWrittenAsASmallOneIs(t *testing.T) {
	r := Result{ID: `"body":0`, Headers: map[string]string{"body": `"body":0`}, Metadata: []byte(`{"body":0}`)}
	r.SetBody([]byte(`{"a": "`+strings.Repeat("x", largeBody)+`"}`), false)
	if want, err := json.Marshal(r); err != nil || !bytes.Equal(r.JSON(), want) {
		t.Errorf("got %.200s, %v", r.JSON(), err)
	}
}
