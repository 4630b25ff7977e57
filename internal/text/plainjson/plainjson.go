// Package plainjson writes JSON with its text left as it is. By default
// encoding/json escapes "<", ">" and "&" for the sake of HTML, which would change
// the bytes of a body or a reply that only passes through.
package plainjson

import (
	"bytes"
	"encoding/json"
	"io"
)

// NewEncoder returns an encoder that ends each value with a line break.
func NewEncoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder
}

// Marshal returns v on one line, with no line break after it.
func Marshal(v any) ([]byte, error) {
	var out bytes.Buffer
	err := NewEncoder(&out).Encode(v)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}
