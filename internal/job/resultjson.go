package job

import (
	"bytes"
	"encoding/json"
)

// JSON returns the result as one line, with its body's text left as it is.
func (r *Result) JSON() []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(r) // plain data, and its raw JSON was checked on the way in
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}
