package route

import (
	"net/url"
	"strings"
)

// surroundings say what the literal text before a part has opened, such as a quote or
// an XML tag. The body's format is not yet known when a template is parsed, so they are
// tracked for every format.
type surroundings struct {
	inQuery bool
	// inQuotes is for JSON and GraphQL, and inBlockString for GraphQL's """.
	inQuotes, inBlockString bool
	form                    formPlace
	xml                     xmlPlace
}

func (s surroundings) after(literal string) surroundings {
	s.inQuery = s.inQuery || strings.Contains(literal, "?")
	s.inQuotes = inQuotesAfter(s.inQuotes, literal)
	if strings.Count(literal, `"""`)%2 == 1 {
		s.inBlockString = !s.inBlockString
	}
	s.form = s.form.after(literal)
	s.xml = s.xml.after(literal)
	return s
}

func inQuotesAfter(inQuotes bool, literal string) bool {
	for i := 0; i < len(literal); i++ {
		switch literal[i] {
		case '\\':
			i++
		case '"':
			inQuotes = !inQuotes
		}
	}
	return inQuotes
}

// A formPlace is a place in one field of a form. Its value may be JSON, as in payload={"a":1}.
type formPlace struct{ inValue, inJSON, inQuotes bool }

func (f formPlace) after(literal string) formPlace {
	i := strings.LastIndex(literal, "&")
	if i >= 0 {
		f = formPlace{}
		literal = literal[i+1:]
	}
	startsValue := !f.inValue
	if startsValue {
		_, literal, f.inValue = strings.Cut(literal, "=")
	}
	decoded, err := url.QueryUnescape(literal)
	if err == nil {
		literal = decoded
	}
	f.inJSON = f.inJSON || (startsValue && looksLikeJSON.MatchString(literal))
	f.inQuotes = inQuotesAfter(f.inQuotes, literal)
	return f
}

type xmlPlace struct {
	inCDATA, inTag bool
	// quote is the one that opened an attribute's value, or 0 outside one.
	quote rune
}

func (x xmlPlace) after(literal string) xmlPlace {
	for i, c := range literal {
		switch {
		case x.inCDATA:
			x.inCDATA = !strings.HasPrefix(literal[i:], "]]>")
		case strings.HasPrefix(literal[i:], "<![CDATA["):
			x = xmlPlace{inCDATA: true}
		case c == '<':
			x = xmlPlace{inTag: true}
		case x.quote != 0:
			if c == x.quote {
				x.quote = 0
			}
		case c == '>':
			x.inTag = false
		case x.inTag && (c == '"' || c == '\''):
			x.quote = c
		}
	}
	return x
}
