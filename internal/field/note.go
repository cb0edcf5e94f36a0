package field

// HeaderNote is the header in which a route passes on what it knows of a message
// that it has replaced with a copy. No handler sees it.
const HeaderNote = "x-warren-note"

// TimeLayout is how a header gives a time as text, as Java's Date does.
const TimeLayout = "Mon Jan 02 15:04:05 MST 2006"
