package job

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
)

// digestSize is 128 bits, which no two jobs share by chance.
const digestSize = 16

// Digest returns a hash of all but the job's identity and task token. Spacing
// and the order of fields, headers, query names and metadata do not change it.
// Nor does the letter case of a header's name. The order of a body's keys does,
// since they are sent as written.
func (j *Job) Digest() string {
	content := *j
	content.API = ""
	content.Key = ""
	content.ID = ""
	content.TaskToken = ""
	content.HeaderSpellings = nil
	content.Query = slices.Clone(j.Query)
	slices.SortStableFunc(content.Query, func(a, b Param) int { return cmp.Compare(a.Name, b.Name) })
	content.Metadata = sortKeys(j.Metadata)

	encoded := content.AppendJSON(make([]byte, 0, 256+len(j.Body)))
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:digestSize])
}

// sortKeys rewrites JSON in one spelling, whatever the order of its keys and its
// escapes.
func sortKeys(data []byte) []byte {
	if len(data) == 0 {
		return nil
	}
	var v any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if decoder.Decode(&v) != nil {
		return data
	}
	sorted, err := json.Marshal(v)
	if err != nil {
		return data
	}
	return sorted
}
