package table

import (
	"strconv"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
)

// These functions stand in for the SDK's attributevalue package, whose reflection
// would be wasted on items with a few attributes of four types.

// S is a string attribute.
func S(s string) types.AttributeValue { return &types.AttributeValueMemberS{Value: s} }

// N is a number attribute.
func N[T ~int | ~int64](n T) types.AttributeValue {
	return &types.AttributeValueMemberN{Value: strconv.FormatInt(int64(n), 10)}
}

// B is a binary attribute.
func B(b []byte) types.AttributeValue { return &types.AttributeValueMemberB{Value: b} }

// M is a map attribute.
func M(m Item) types.AttributeValue { return &types.AttributeValueMemberM{Value: m} }

// Text reads a string attribute. Like the other readers it gives the zero
// value for one that is missing.
func Text(v types.AttributeValue) string {
	if s, ok := v.(*types.AttributeValueMemberS); ok {
		return s.Value
	}
	return ""
}

// Int reads a number attribute.
func Int(v types.AttributeValue) int64 {
	n, ok := v.(*types.AttributeValueMemberN)
	if !ok {
		return 0
	}
	i, err := strconv.ParseInt(n.Value, 10, 64)
	if err == nil {
		return i
	}
	f, _ := strconv.ParseFloat(n.Value, 64) // some emulators answer with exponents
	return int64(f)
}

// Bytes reads a binary attribute.
func Bytes(v types.AttributeValue) []byte {
	if b, ok := v.(*types.AttributeValueMemberB); ok {
		return b.Value
	}
	return nil
}

// Map reads a map attribute.
func Map(v types.AttributeValue) Item {
	if m, ok := v.(*types.AttributeValueMemberM); ok {
		return m.Value
	}
	return nil
}
