package intake

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/job"
)

// appendPlainItem writes a DynamoDB item as plain JSON. Names are sorted, since
// a stream promises no order and a redelivery has to make the same job.
func appendPlainItem(dst []byte, item gjson.Result) []byte {
	attributes := item.Map()
	dst = append(dst, '{')
	for i, name := range slices.Sorted(maps.Keys(attributes)) {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = job.AppendString(dst, name)
		dst = append(dst, ':')
		dst = appendPlainValue(dst, attributes[name])
	}
	return append(dst, '}')
}

// appendPlainValue writes one attribute. Numbers keep their digits, and bytes stay base64.
func appendPlainValue(dst []byte, attribute gjson.Result) []byte {
	for kind, value := range attribute.ForEach {
		switch kind.Str {
		case "M":
			return appendPlainItem(dst, value)
		case "L":
			return appendList(dst, value, appendPlainValue)
		case "N":
			return appendNumber(dst, value)
		case "NS":
			return appendList(dst, value, appendNumber)
		case "S", "B", "BOOL", "SS", "BS":
			return append(dst, value.Raw...)
		}
	}
	return append(dst, "null"...)
}

func appendNumber(dst []byte, value gjson.Result) []byte {
	digits := value.Str
	if gjson.Parse(digits).Type == gjson.Number && json.Valid([]byte(digits)) {
		return append(dst, digits...)
	}
	return append(dst, value.Raw...)
}

func appendList(dst []byte, list gjson.Result, appendItem func([]byte, gjson.Result) []byte) []byte {
	dst = append(dst, '[')
	for i, value := range list.Array() {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendItem(dst, value)
	}
	return append(dst, ']')
}
