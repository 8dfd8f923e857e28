# Half of the departments go to the first of two reducers, so that the parts are in order end to end.
{ print ($0 < "https://www.example.org/catalogue/department-18" ? 0 : 1) "\t" $0 }
