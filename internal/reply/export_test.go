package reply

// SaturatedWait is for the tests outside the package.
const SaturatedWait = saturatedWait
