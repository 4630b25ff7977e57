package job

import (
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/text/spell"
)

// synonyms are other tools' names for a job's fields, in lower case and without
// underscores.
var synonyms = map[string]string{
	"url": "path", "uri": "path", "endpoint": "path", "relativeurl": "path",
	"data": "body", "json": "body", "payload": "body",
	"params": "query", "querystring": "query",
	"verb": "method", "httpmethod": "method",
	"customid": "id", "recordid": "id", "requestid": "id", "jobid": "id", "referenceid": "id",
}

// batchFormats are the lines of providers' own batch files. They are not read as
// jobs, because each leaves the endpoint out or repeats a part of the API's url.
var batchFormats = []struct{ provider, id, body string }{
	{"OpenAI", "custom_id", "body"},
	{"Anthropic", "custom_id", "params"},
	{"Gemini", "key", "request"},
	{"Bedrock", "recordId", "modelInput"},
}

// unknownField refuses a field of an object, and says what to write instead.
func unknownField(name string, object gjson.Result) *Error {
	hasPath := object.Get("path").Exists()
	for _, format := range batchFormats {
		if !hasPath && object.Get(format.id).Exists() && object.Get(format.body).IsObject() {
			return errorf(excerpt(name),
				"unknown field; this looks like %s's batch format, and a job has id, path and body. "+
					"Send such a file with --id '{%s}' --body '{%s}' and the endpoint, less the API's url, as --path",
				format.provider, format.id, format.body)
		}
	}
	if field, ok := synonyms[strings.ToLower(strings.ReplaceAll(name, "_", ""))]; ok {
		return errorf(excerpt(name), "unknown field; did you mean %q?", field)
	}
	return errorf(excerpt(name), "unknown field; %s", spell.Hint(name, fieldNames))
}
