package route

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/sluice/sluice/internal/job"
)

// A pathUse is what a placeholder in a path stands for.
type pathUse uint8

const (
	// oneValue is a segment, a part of one, or a value of the query.
	oneValue pathUse = iota
	// wholePath is {name:path}, whose slashes and query are kept.
	wholePath
	// The rest are placeholders whose position suggests that the user may have meant
	// more than one value. Each refuses text that confirms this, and treats any other
	// text as oneValue does.
	maybeWholePath // refuses any slash
	maybePathEnd   // refuses a slash at the start
	maybeQuery     // refuses an equals sign
)

// refuses reports whether text shows that more than one value was meant.
func (u pathUse) refuses(text string) bool {
	switch u {
	case maybeWholePath:
		return strings.ContainsAny(text, "/?")
	case maybePathEnd:
		return strings.IndexAny(text, "/?") == 0
	case maybeQuery:
		return strings.Contains(text, "=")
	}
	return false
}

func (c *compiler) addPath(source string) {
	t, err := parseTemplate(source)
	if err != nil {
		c.fail("path", err)
	}
	for i := range t {
		p := &t[i]
		path, _, _ := strings.Cut(p.literal, "?")
		if !p.inQuery && strings.ContainsAny(path, "{}") {
			c.fail("path", errors.New("has a brace that is not part of a placeholder such as {id}"))
		}
		written := p.field
		p.field = WithoutSuffix(written)
		p.suffix = strings.TrimPrefix(written, p.field)
		switch {
		case p.suffix == ":path":
			p.use = wholePath
		case p.suffix == "" && p.field != "":
			p.use = inferPathUse(t, i, c.forFile)
		}
	}
	c.recordReads(t)
	c.add("path", t.quoted(escapeForPath), t.sample())
}

// WithoutSuffix returns name without its :path or :segment. That is the field which the
// placeholder reads, unless the event has a field with the whole name.
func WithoutSuffix(name string) string {
	for _, suffix := range []string{":path", ":segment"} {
		field, ok := strings.CutSuffix(name, suffix)
		if ok && field != "" {
			return field
		}
	}
	return name
}

var (
	// endsInWord finds /v2{url}. After punctuation, as in /Folder('{url}'), a path is a value.
	endsInWord = regexp.MustCompile(`[\pL\d]$`)
	// onlyRoot is a path that names no collection yet, such as / or /api/v2/.
	onlyRoot = regexp.MustCompile(`(?i)^/?((api|rest|v\d\w*|v?\d[\d.]*)/)*$`)
)

// inferPathUse says what the placeholder t[i], which has no suffix, may stand for.
func inferPathUse(t template, i int, forFile bool) pathUse {
	var before string
	if i > 0 {
		before = t[i-1].literal
	}
	isFollowedBy := func(delimiter string) bool {
		return i == len(t)-1 || strings.HasPrefix(t[i+1].literal, delimiter)
	}
	if t[i].inQuery {
		startsPair := strings.HasSuffix(before, "?") || strings.HasSuffix(before, "&")
		if startsPair && isFollowedBy("&") {
			return maybeQuery
		}
		return oneValue
	}

	followsRoot := i == 0 || (i == 1 && before != "" && onlyRoot.MatchString(before))
	switch {
	case forFile && followsRoot && len(before) <= len("/") && isFollowedBy("?"):
		return maybeWholePath
	case (forFile && followsRoot) || i == 0 || endsInWord.MatchString(before):
		return maybePathEnd
	}
	return oneValue
}

// escapeForPath refuses the values that would remove a segment: with an
// empty id, DELETE /contacts/{id} would address the whole collection.
func escapeForPath(p part, text string) (string, error) {
	switch {
	case !p.inQuery && strings.TrimSpace(text) == "":
		return "", errEmpty
	case !p.inQuery && (text == "." || text == ".."):
		return "", fmt.Errorf("is %q, which cannot be a path segment", text)
	case p.use == wholePath:
		return text, nil // The job's own checks keep it under the API's url.
	case p.use == maybeWholePath && strings.Contains(text, "://"):
		return "", fmt.Errorf("is the URL %.60q, and its slashes would be escaped; "+
			"a job cannot choose the host, so keep only what follows the API's url, and write {%s:path}, "+
			"or write {%[2]s:segment} to escape them",
			text, p.field)
	case p.use.refuses(text):
		return "", fmt.Errorf("is %.60q, and would be escaped as one segment or value; "+
			"write {%s:path} to keep its slashes and query, or {%[2]s:segment} to escape them",
			text, p.field)
	}
	return job.Escape(text), nil
}
