package job

import "strings"

const (
	// FormType is the Content-Type of a form.
	FormType = "application/x-www-form-urlencoded"
	// UnknownType stands for a Content-Type that is known only when the call is made.
	UnknownType = "*/*"
)

// A Format is the syntax that a Content-Type gives a body.
type Format uint8

// The formats. Plain is any whose syntax Sluice does not know, such as text/csv.
const (
	Plain Format = iota
	Form
	XML
	JSON
	Unknown
)

// FormatOf reads a Content-Type in any letter case, with any parameters.
func FormatOf(contentType string) Format {
	mediaType, _, _ := strings.Cut(strings.ToLower(contentType), ";")
	mediaType = strings.TrimSpace(mediaType)
	// The last word names the syntax, as in text/xml, application/ld+json and application/x-ndjson.
	syntax := mediaType[strings.LastIndexAny(mediaType, "/+-")+1:]
	switch {
	case mediaType == UnknownType:
		return Unknown
	case strings.Contains(mediaType, "x-www-form-urlencoded"):
		return Form
	case syntax == "xml" || syntax == "html":
		return XML
	case strings.Contains(mediaType, "json"):
		return JSON
	}
	return Plain
}

// OwnContentType returns the Content-Type among the job's headers, if it has one.
func (j *Job) OwnContentType() (contentType string, ok bool) {
	for name, value := range j.Headers {
		if strings.EqualFold(name, "Content-Type") {
			return value, true
		}
	}
	return "", false
}

// BodyAs returns the bytes to send under a Content-Type. They are the job's Body,
// except that an object under a form's type is encoded as a form. The job is left
// as it was written, so that its digest does not depend on the configuration.
// The error is of type *Error.
func (j *Job) BodyAs(contentType string) ([]byte, error) {
	if FormatOf(contentType) != Form {
		return j.Body, nil
	}
	switch j.Kind {
	case JSONBody:
		return encodeForm(j.Body)
	case TextBody:
		if isJSONDocument(j.Body) {
			return nil, errorf("body",
				"is a string of JSON, and the call is sent as a form: "+
					"write the body as an object, or set the job's Content-Type to application/json")
		}
	}
	return j.Body, nil
}
