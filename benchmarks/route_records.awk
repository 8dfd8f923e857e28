# Keys from 0 to 7 go to the first of two reducers, so that the parts are in order end to end.
{ print ($0 "" < "8" ? 0 : 1) "\t" $0 }
