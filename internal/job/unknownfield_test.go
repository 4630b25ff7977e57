package job

import (
	"strings"
	"testing"
)

func TestUnknownFieldsGetAdviceThatFits(t *testing.T) {
	for text, want := range map[string]string{
		`{"custom_id":"a","method":"POST","url":"/v1/responses","body":{}}`: `OpenAI's batch format, and a job has id, path and body. Send such a file with --id '{custom_id}' --body '{body}'`,
		`{"url":"/v1/responses","body":{},"custom_id":"a"}`:                 `--id '{custom_id}' --body '{body}'`,
		`{"params":{"model":"m"},"custom_id":"a"}`:                          `--id '{custom_id}' --body '{params}'`,
		`{"key":"a","request":{"contents":[]}}`:                             `--id '{key}' --body '{request}'`,
		`{"recordId":"a","modelInput":{}}`:                                  `--id '{recordId}' --body '{modelInput}'`,
		`{"custom_id":"a","path":"/a","body":{}}`:                           `custom_id: unknown field; did you mean "id"?`,
		`{"relative_url":"me"}`:                                             `did you mean "path"?`,
		`{"path":"/a","params":{}}`:                                         `did you mean "query"?`,
		`{"path":"/a","colour":1}`:                                          "colour: unknown field; choose from path, api, key, id,",
		`{"path":"/a","method":"FROBNICATE"}`:                               "choose from GET, POST,",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\n got %v\nwant %s", text, err, want)
		}
	}
}
