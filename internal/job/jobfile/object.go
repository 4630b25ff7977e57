package jobfile

import (
	"bytes"
	"slices"

	"github.com/sluice/sluice/internal/job"
)

// An object is the members of a JSON object, each with a comma before it. Unlike a map,
// it keeps the order of the columns.
type object []byte

func (o object) add(name string, value []byte) object {
	o = append(o, ',')
	o = job.AppendString(o, name)
	o = append(o, ':')
	return append(o, value...)
}

func (o object) addText(name, text string) object {
	return job.AppendString(o.add(name, nil), text)
}

func (o object) close() []byte {
	return slices.Concat([]byte("{"), bytes.TrimPrefix(o, []byte(",")), []byte("}"))
}
