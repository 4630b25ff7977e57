package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/job/jobfile"
)

// fileFlags say how run, send and check read a job file.
type fileFlags struct {
	jobfile.Options
	// These are templates as the user typed them; see [fileFlags.options].
	body     string
	metadata string
	headers  []string
}

func (f *fileFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	route := &f.Route
	flags.StringVar(&route.Path, "path", "",
		"make a job of each row or object, with this path `template`, such as '/contacts/{id}'")
	flags.StringVar(&route.Method, "method", "", "`template` for the method")
	flags.StringVar(&route.API, "api", "", "`template` for the API's name")
	flags.StringVar(&route.Key, "key", "", "`template` for the key")
	flags.StringVar(&route.ID, "id", "", "`template` for the id")
	flags.StringVar(&f.body, "body", "", "`template` for the body, such as '{\"name\": \"{name}\"}'")
	flags.StringArrayVar(&f.headers, "header", nil,
		"a header and its `template`, such as 'If-Match: {etag}'; repeat it for more")
	flags.StringVar(&f.metadata, "metadata", "", "`template` for the metadata that comes back with the result")
	flags.StringVar(&f.Format, "format", "", "json or csv (default: worked out from the file)")
	flags.StringVar(&f.Delimiter, "delimiter", "", "a CSV file's delimiter: one `character`, or tab")
	flags.StringVar(&f.Encoding, "encoding", "", "the file's `encoding`, such as windows-1251, if it is not Unicode")
	flags.IntVar(&f.HeaderLine, "header-line", 0, "the `line` of a CSV file that names its columns")
}

// options returns the flags as package jobfile takes them.
func (f *fileFlags) options() (jobfile.Options, error) {
	options := f.Options
	var bodyErr, metadataErr, headersErr error
	options.Route.Body, bodyErr = valueTemplate("--body", f.body)
	options.Route.Metadata, metadataErr = valueTemplate("--metadata", f.metadata)
	options.Route.Headers, headersErr = headerTemplates(f.headers)
	return options, errors.Join(bodyErr, metadataErr, headersErr)
}

// valueTemplate reads a flag as JSON, or else as text with placeholders.
func valueTemplate(flag, text string) (json.RawMessage, error) {
	if text == "" {
		return nil, nil
	}
	if json.Valid([]byte(text)) {
		return json.RawMessage(text), nil
	}
	// Text may start with a placeholder, so a brace alone does not show that JSON was meant.
	trimmed := strings.TrimSpace(text)
	looksLikeObject := strings.HasPrefix(trimmed, "{") && strings.Contains(trimmed, `"`)
	if looksLikeObject || strings.HasPrefix(trimmed, "[") {
		return nil, fmt.Errorf(`%s is not valid JSON: put each placeholder in quotes, as in {"total": "{total:json}"}`, flag)
	}
	return job.AppendString(nil, text), nil
}

// headerTemplates reads flags of the form "Name: template".
func headerTemplates(flags []string) (map[string]string, error) {
	headers := map[string]string{}
	for _, flag := range flags {
		name, value, ok := strings.Cut(flag, ":")
		if !ok {
			return nil, errors.New("--header is a name, a colon and a value, as in 'Content-Type: text/xml'")
		}
		if _, twice := headers[name]; twice {
			return nil, fmt.Errorf("--header %s is given twice", name)
		}
		headers[name] = strings.TrimSpace(value)
	}
	return headers, nil
}
