package route

import (
	"encoding/json"
	"fmt"
	"html"
	"regexp"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/job"
)

var (
	looksLikeJSON = regexp.MustCompile(`^[\[\s]*\{\s*"|^\[\s*(?:"|-?\d|(?:null|true|false)\s*,)`)
	xmlDocument   = regexp.MustCompile(`(?s)^<[\pL_?!].*(?:</[^<>]+|/)>$`)
	looksLikeForm = regexp.MustCompile(`^[^\s=&]+=`)
)

// A textBody is a body that is a string with placeholders. How they are escaped
// depends on the Content-Type, which is known only once the rest of the job is.
type textBody struct {
	template                    template
	looksLikeXML, looksLikeForm bool
	// isXML says that it is a whole document, whatever type it is sent as.
	isXML bool
	// ownFormat is that of the Content-Type among the route's own headers.
	ownFormat job.Format
}

// addBody adds the body as a field. Text with placeholders goes in c.textBody instead,
// to be filled in last.
func (c *compiler) addBody(source []byte, headers map[string]string) {
	v := gjson.ParseBytes(source)
	if v.Type != gjson.String {
		c.addJSON("body", source)
		return
	}
	text := strings.TrimSpace(v.Str)
	if looksLikeJSON.MatchString(text) {
		c.addJSON("body", []byte(text))
		return
	}

	t := c.parse("body", v.Str)
	switch {
	case t.isOnePlaceholder():
		c.add("body", t.typed(), nil)
	case !t.hasPlaceholder():
		c.add("body", t.quoted(verbatim), nil)
	default:
		c.add("body", constant(`""`), nil) // This gives the job the method and kind of a text body.
		ownType, _ := (&job.Job{Headers: headers}).OwnContentType()
		c.textBody = &textBody{
			template:      t,
			looksLikeXML:  strings.HasPrefix(text, "<"),
			isXML:         xmlDocument.MatchString(text),
			looksLikeForm: looksLikeForm.MatchString(text),
			ownFormat:     job.FormatOf(ownType),
		}
	}
}

// fill returns the body for an event, with its values escaped for the Content-Type.
//
// Where the route itself shows the format, every value is escaped. Where only the
// configuration does, a value that reads the same unescaped is left as it is. Neither
// rule may change: a job's digest covers its body, so finished jobs would be sent
// again.
func (b *textBody) fill(event gjson.Result, contentType string) (string, error) {
	format := job.FormatOf(contentType)
	typeIsUnknown := contentType == "" || format == job.Unknown
	if (b.looksLikeXML && typeIsUnknown) || (b.isXML && format != job.Form) {
		format = job.XML
	}

	escape := verbatim
	switch {
	case format == job.Form:
		escape = formEscaper(b.ownFormat == job.Form)
	case format == job.XML:
		escape = xmlEscaper(b.ownFormat == job.XML || b.looksLikeXML)
	case format == job.JSON:
		escape = escapeForJSON
	case strings.Contains(strings.ToLower(contentType), "graphql"):
		escape = escapeForGraphQL
	case format == job.Unknown && b.looksLikeForm:
		escape = refuseFormSyntax
	}
	return b.template.fill(event, escape)
}

func formEscaper(everyValue bool) escaper {
	return func(p part, text string) (string, error) {
		switch {
		case p.form.inJSON && p.form.inQuotes:
			text = insideJSONString(text)
		case p.form.inJSON && strings.Contains(text, `"`) && !json.Valid([]byte(text)):
			return "", errChangesJSON(text)
		}
		isSyntax := func(c rune) bool {
			return strings.ContainsRune("&+%;", c) || unicode.IsControl(c) || (c == '=' && !p.form.inValue)
		}
		if everyValue || strings.ContainsFunc(text, isSyntax) {
			return job.Escape(text), nil
		}
		return text, nil
	}
}

func xmlEscaper(everyValue bool) escaper {
	return func(p part, text string) (string, error) {
		syntax := "&<"
		switch {
		case p.xml.inCDATA:
			// Entities mean nothing here, and only the section's end is markup.
			return strings.ReplaceAll(text, "]]>", "]]]]><![CDATA[>"), nil
		case p.xml.quote != 0:
			syntax += string(p.xml.quote)
		case p.xml.inTag:
			syntax += `"'>`
		}
		if everyValue || strings.ContainsAny(text, syntax) || strings.Contains(text, "]]>") {
			return html.EscapeString(text), nil
		}
		return text, nil
	}
}

func escapeForGraphQL(p part, text string) (string, error) {
	switch {
	case p.inBlockString && strings.TrimRight(text, `\"`) != text:
		return "", fmt.Errorf(`is %.60q, whose end would run into the """ around it; use a variable, or plain quotes`, text)
	case p.inBlockString:
		return strings.ReplaceAll(text, `"""`, `\"""`), nil
	case p.inQuotes:
		return insideJSONString(text), nil
	}
	return text, nil
}

func insideJSONString(text string) string {
	quoted := job.AppendString(nil, text)
	return string(quoted[1 : len(quoted)-1])
}

func errChangesJSON(text string) error {
	return fmt.Errorf("is %.60q, which would change the JSON around it; put the placeholder in quotes", text)
}

func escapeForJSON(p part, text string) (string, error) {
	if p.inQuotes {
		return insideJSONString(text), nil
	}
	if strings.ContainsAny(text, "\"\\,:[]{}\n") {
		return "", errChangesJSON(text)
	}
	return text, nil
}

// refuseFormSyntax passes only text that reads the same whether or not it is in a form.
func refuseFormSyntax(_ part, text string) (string, error) {
	i := strings.IndexAny(text, "&+%")
	if i >= 0 {
		return "", fmt.Errorf("holds %q, which a form must escape, and the API's Content-Type is not known here; "+
			"name it in the job's headers",
			text[i])
	}
	return text, nil
}
